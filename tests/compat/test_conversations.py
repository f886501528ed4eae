import re

import pytest

from compat import conversation
from support.wire import Wire

PATHS = sorted(conversation.FOLDER.iterdir())


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_recorded_client_gets_its_answers(path):
    assert conversation.play(path) == path.read_text(), "some replies await make record-compat"


def test_every_verb_has_been_recorded(daemon):
    """The conformance cases hold the raw ops."""
    connection = Wire(daemon.address)
    verbs = {op.name for op in connection.call("ListOps").ops if not op.raw}
    connection.close()
    assert verbs <= {op for path in PATHS for op in re.findall(r'"op": "(\w+)"', path.read_text())}


@pytest.mark.parametrize("recorded, changed", [('"shape": [2]', '"shape": [3]'), (', "code": 5', ""), ("n1", "n2")])
def test_another_answer_is_noticed(tmp_path, recorded, changed):
    before, _, after = (conversation.FOLDER / "names.txt").read_text().rpartition(recorded)
    (tmp_path / "names.txt").write_text(before + changed + after)
    with pytest.raises(AssertionError, match=r"names\.txt, line"):
        conversation.play(tmp_path / "names.txt")
