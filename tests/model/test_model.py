"""A few seconds of `make model`."""

import collections

import pytest

from model.program import STEPS
from model.run import check
from support import SANITIZED

CODES = "ABORTED ALREADY_EXISTS DEADLINE_EXCEEDED FAILED_PRECONDITION INVALID_ARGUMENT NOT_FOUND OUT_OF_RANGE"


def test_programs_on_the_host_agree_with_the_reference():
    outcomes = sum((check("cpu", seed, 800 if SANITIZED else 2500) for seed in (0, 3)), collections.Counter())
    if not SANITIZED:
        assert {step for step, code in outcomes if code == "OK"} == STEPS.keys() - {"mistake"}
        assert {code for _, code in outcomes} >= set(CODES.split())


@pytest.mark.parametrize("device", ["gpu:0", "opencl:0"])
def test_programs_on_a_gpu_agree_with_the_reference(device):
    check(device, 4, 800)
