import pytest

pytest.register_assert_rewrite("faults")

from faults.injector import Injector  # noqa: E402
from faults.sweep import FLAGS, rig_with  # noqa: E402


@pytest.fixture(scope="session")
def injector(tmp_path_factory):
    injector = Injector(tmp_path_factory.mktemp("faults") / "plan")
    yield injector
    print(f"\n{injector.summary()}")


@pytest.fixture(scope="module", params=["daemon", "client"])
def rig(request, injector):
    """One daemon with a journal, for all of a module's tests. The parameter says where calls fail."""
    with rig_with(injector, request.param, *FLAGS) as rig:
        yield rig
