import pytest

from mutants.run import BUGS, ROOT


@pytest.mark.parametrize("name", BUGS)
def test_each_bug_still_has_its_place(name):
    assert (ROOT / BUGS[name].file).read_text().count(BUGS[name].right) == 1
