"""`shell` with scripts, and `run`."""

import json
import os
import signal
import subprocess

import pytest

from support import counted, wait_for_stats


def test_a_moved_handle_is_forwarded_unless_it_is_shared(ctl):
    client = ctl.daemon.connect()
    for sharing, n_forwarded in {"": 1, "put x %a": 0, "put %c %a": 0, "put %c %a\nrm %c": 1}.items():
        with counted(client) as growth:
            lines = ctl.script(f"put %a [1, 2]\n{sharing}\nop Snapshot input=move(%a) --as %b\nget %b\nhandles")
        assert growth["buffers_forwarded"] == n_forwarded, sharing
        assert "[1 2]\nHANDLE" in lines and "\n%a " not in lines
    wait_for_stats(client, handles=0)
    assert ctl.names() == ["x"]


def test_handles_serve_wherever_names_do(ctl):
    script = """
        queue create %q
        array create %a --dtype int64
        put %x [1, 2]
        queue put %q move(%x)
        queue get %q --as %y
        array append %a %y
        put %x2 [3, 4]
        op Pack values=move(%y),%x2 --as %z
        get %z
        info %z
        handles
    """
    results = [json.loads(line) for line in ctl.script(script, "--json").splitlines()]
    assert results[-3]["values"] == [[1, 2], [3, 4]] and results[-2]["summary"]["max"] == 4
    assert [entry["name"] for entry in results[-1]["entries"]] == ["%a", "%q", "%x2", "%z"]
    assert ctl.names() == []


def test_shell_outlasts_a_crash_of_the_daemon(ctl, supervise):
    service = supervise()
    with ctl.start("shell", "--socket", service.address, stdin=subprocess.PIPE) as shell:
        shell.stdin.write(b"put x [1, 2]\nput %a @x\n")
        shell.stdin.flush()
        shell.stdout.readline(), shell.stdout.readline()
        service.restart("kill")
        assert shell.communicate(b"op Sum input=%a axis=0\n") == (b"3\n", b"")


def test_words_are_split_as_in_sh_except_between_brackets(ctl):
    script = r"""
        # A comment.
        put 'a b' ["x y", 'z]', "q\"]"]  # Another.
        tensorctl put "c\"d\e" '[1, 2]'
        put e\ f#g '"text"'
        put -- -h [[1],[2]]
        exit
        put never 1
    """
    ctl.script(script)
    values = {name: ctl.values(name) for name in ctl.names()}
    assert values == {"a b": ["x y", "z]", 'q"]'], 'c"d\\e': [1, 2], "e f#g": "text", "-h": [[1], [2]]}


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n"), ("#!/usr/bin/env tensorctl\r", "\r")])
def test_script_runs_as_people_save_it(ctl, start, end):
    (ctl.folder / "script").write_bytes((start + end.join(["put x -", "", "get x"])).encode())
    assert ctl("shell", "script", feed=b"[1, 2]") == "x: int64 [2], 16 B on cpu\n[1 2]\n"


def test_script_stops_at_its_first_failure_and_names_the_line(ctl):
    for line, status, cause in [
        ("get absent", 3, "nothing is named"),
        ("get %absent", 3, "no handle %absent"),
        ("put %a-b 1", 1, "letters, digits"),
        ("put %a 1 --ttl 5", 2, "for names"),
        ("gte x", 2, "did you mean"),
        ("put x [1, 2", 2, "before closing its ["),
        ("put 'x 1", 2, "before closing its '"),
        ("put x \\", 2, "ends with \\"),
        ("put x -", 1, "the shell's script"),
        ("ls --socket other", 2, "one connection"),
        ("shell", 2, "only outside"),
        ("run -- true", 2, "only outside"),
    ]:
        message = ctl.fails("shell", feed=f"ls\r\n{line}\nput never 1\n".encode(), status=status)
        assert message.startswith("tensorctl: standard input:2: ") and cause in message, line
    assert ctl.names() == []
    output = ctl.script("ls\nget x\n", "--json", status=3).splitlines()
    assert [list(json.loads(line)) for line in output] == [["entries"], ["error"]]
    for encoding in "utf-16", "utf-16-le", "utf-16-be", "latin-1":
        assert "input:1: the text is not UTF-8" in ctl.fails("shell", feed='put x ["é"]\n'.encode(encoding))
    assert "absent: cannot open" in ctl.fails("shell", "absent", status=3)
    assert "directory" in ctl.fails("shell", ".")


def test_run_gives_a_command_a_daemon_that_ends_with_it(ctl):
    ctl.environment["PATH"] = os.defpath
    script = 'tensorctl put x 1 >/dev/null && tensorctl stats bytes_limit && echo "$TENSORD_SOCKET" "$@"'
    limit, address, *rest = ctl("run", "--memory", "8M", "--", "sh", "-c", script, "sh", "--json", "--").split()
    assert (int(limit), rest) == (8 << 20, ["--json", "--"])
    assert not os.path.exists(os.path.dirname(address)) and ctl.names() == []
    assert ctl("run", "echo", "--help", "x") == "--help x\n"
    address = ctl.daemon.address + ".own"
    assert ctl("run", "--socket", address, "--", "tensorctl", "ping") == f"tensord answers at {address}\n"


def test_run_has_the_status_of_its_command_or_of_env(ctl):
    for script, status in {"exit 42": 42, "kill -KILL $$": 128 + 9, "kill -XFSZ $$": 128 + signal.SIGXFSZ}.items():
        process = ctl.start("run", "--", "sh", "-c", f"ulimit -c 0; {script}")
        assert process.communicate() == (b"", b"") and process.returncode == status
    assert "absent" in ctl.fails("run", "--", "absent", status=127)
    assert "cannot run" in ctl.fails("run", "--", "/", status=126)
    for flags, cause in (["--memory", "lots"], "lots"), (["--bogus"], "--bogus"), (["--socket", "no/s"], "no/s"):
        assert cause in ctl.json("run", *flags, "--", "true", status=125)["error"]["message"]
    for words in [], ["--"], ["--memory", "8M", "true"]:
        ctl.fails("run", *words, status=2)


def test_run_passes_a_signal_on_and_keeps_the_daemon_until_the_end(ctl):
    script = "trap 'tensorctl stats names; exit 7' TERM; echo ready; read line"
    with ctl.start("run", "--", "sh", "-c", script, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.stdout.read() == b"0\n" and process.wait() == 7
