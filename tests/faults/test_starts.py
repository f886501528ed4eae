"""A daemon that cannot start or reload says why and loses nothing, and one that does so all the same has everything."""

import os
import re
import signal
import stat

from faults.injector import ONCE, TWICE, modes
from faults.scenarios import LARGE, OTHER, SMALL, STRINGS
from faults.sweep import FLAGS, describe, for_each_fault, shared
from support import Daemon, Supervisor, same, wait_until

CAUSE = re.compile("out of memory|not enough memory|Cannot allocate|No space|No locks|Too many|too large|unavailable")


class ImpatientSupervisor(Supervisor):
    def try_to_start(self):
        """Whether the daemon serves. If not, it has logged a cause, and has ended cleanly."""
        n_messages, n_logged = len(self.messages), len(self.stderr)
        self.launch()
        wait_until(lambda: "READY=1" in self.messages[n_messages:] or self._has_exited(), lambda: self.stderr)
        if self._has_exited():
            assert self._reap() == 1 and CAUSE.search(self.stderr[n_logged:]), self.stderr[n_logged:]
        return self.pid is not None


@modes(ONCE, long=[TWICE])
def test_a_start_on_its_own_socket(injector, mode, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    (folder / "conf").write_text("memory = 1M\nthreads = 2\n")

    def attempt(fault):
        try:
            with injector.failing(fault):
                daemon = Daemon("--config", folder / "conf", env=injector.env(), address=folder / "s")
        except RuntimeError as error:
            assert fault.call and CAUSE.search(str(error))
        else:
            with daemon:
                assert daemon.connect().stats()["bytes_limit"] == 1 << 20
        assert not (folder / "s").exists()

    for_each_fault(mode, attempt)


@modes(long=[ONCE, TWICE])
def test_a_first_start_under_a_service_manager(injector, mode):
    def attempt(fault):
        daemon.stop()
        daemon.empty_store()
        with injector.failing(fault):
            has_started = daemon.try_to_start()
        assert has_started or daemon.try_to_start()
        client.publish("x", SMALL)
        daemon.restart("kill")
        assert same(client.get("x"), SMALL)

    with ImpatientSupervisor(*FLAGS, env=injector.env()) as daemon:
        client = daemon.connect()
        for_each_fault(mode, attempt)


def store_one_of_each(client):
    """Returns what keeps the journal's other records: handles, a view, a draft and a ticket."""
    x = client.put(LARGE, name="x")
    client.publish("model", {"text": STRINGS}, metadata={"k": "v"}, ttl=1000)
    client.queue("q").put(x)
    sums = client.tensor_array("int32", 1, name="sums", writers=2)
    sums.write(0, OTHER, rank=1)
    sums.grad("loss")
    draft = client.empty(SMALL.shape, SMALL.dtype).array
    draft[...] = SMALL
    return x, x.numpy(), draft, x._export()


@modes(ONCE, long=[TWICE])
def test_a_recovery(injector, mode):
    def attempt(fault):
        with injector.failing(fault):
            has_started = daemon.try_to_start()
        if has_started:
            assert (shared(client), describe(kept)) == expected
            daemon.kill()

    with ImpatientSupervisor(*FLAGS, env=injector.env()) as daemon:
        client = daemon.connect()
        kept = store_one_of_each(client)
        expected = shared(client), describe(kept)
        daemon.kill()
        for_each_fault(mode, attempt)
        daemon.start()
        client.get("sums").write(0, SMALL, rank=0)
        assert same(client.get("sums").read(0), SMALL + OTHER) and same(client.get("q").get(), LARGE)
        assert same(client._connection.redeem(kept[-1]), LARGE)


@modes(ONCE, long=[TWICE])
def test_a_reload_applies_whole_or_not_at_all(injector, mode, start_daemon, tmp_path):
    def settings():
        return client.stats()["bytes_limit"] >> 20, stat.S_IMODE(os.stat(daemon.address).st_mode)

    def attempt(fault):
        old = settings()
        new = old[0] + 1, old[1] ^ 0o060
        (tmp_path / "conf").write_text("memory = {}M\nsocket-mode = {:o}\n".format(*new))
        n_logged = len(daemon.stderr)
        with injector.failing(fault):
            os.kill(daemon.pid, signal.SIGHUP)
            wait_until(lambda: re.search("reloaded|reload failed.*\n", daemon.stderr[n_logged:]))
        said = daemon.stderr[n_logged:]
        assert settings() == new if "reloaded" in said else settings() == old and fault.call and CAUSE.search(said)

    (tmp_path / "conf").write_text("memory = 1M\n")
    daemon = start_daemon("--config", tmp_path / "conf", "--log-level", "info", env=injector.env())
    client = daemon.connect()
    for_each_fault(mode, attempt)
