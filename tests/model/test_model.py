"""A few seconds of `make model`."""

import pytest

from model.program import STEPS
from model.run import check
from support import SANITIZED

CODES = "ABORTED ALREADY_EXISTS DEADLINE_EXCEEDED FAILED_PRECONDITION INVALID_ARGUMENT NOT_FOUND OUT_OF_RANGE"


def test_programs_on_the_host_agree_with_the_reference():
    if SANITIZED:
        check("cpu", "ring", 0, 1500)
        return
    outcomes = check("cpu", "socket", 0, 2500) + check("cpu", "ring", 3, 2500)
    assert {step for step, code in outcomes if code == "OK"} == STEPS.keys() - {"mistake"}
    assert {code for _, code in outcomes} >= set(CODES.split())


@pytest.mark.parametrize(("device", "transport"), [("gpu:0", "ring"), ("opencl:0", "socket")])
def test_programs_on_a_gpu_agree_with_the_reference(device, transport):
    check(device, transport, 4, 800)
