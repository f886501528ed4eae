"""`shell`, `top`, progress bars, colour, and completion in bash and zsh, on a pseudo-terminal."""

import os
import signal

import numpy as np
import pytest

from support import MIB, ROOT, need_program, pattern, wait_for_stats

PROMPT = "tensord> "
UP, CTRL_C, CTRL_D, CTRL_R, CTRL_U, CTRL_Z = "\x1b[A", "\x03", "\x04", "\x12", "\x15", "\x1a"

# What is typed before a Tab, and what that adds.
COMPLETIONS = {
    "cli": "ents ",
    "queue cr": "eate ",
    "help arr": "ay ",
    "get --tim": "eout ",
    "get wei": "ghts",
    "get weights:": "é\\ \\$1 ",
    "get 'weights:": "é $1' ",
    "get model --key enc": "oder ",
    "put y @model --key enc": "oder ",
    "queue get w": "ork ",
    "put y @mo": "del ",
    "put y dat": "a.npy ",
    "put y 1 --dtype=bf": "loat16 ",
    "ls --sort s": "ize ",
    "stats buffers_f": "orwarded ",
    "op ConcatV": "2 ",
    "op Split num": "_split=",
    "op AddN inputs=@model,@wo": "rk ",
    "rm model": " ",
}


@pytest.fixture
def store(ctl):
    client = ctl.daemon.connect()
    for name in "weights", "weights:é $1", "weights:\x1b[2J":
        client.publish(name, 1)
    client.publish("model", {"encoder": 1})
    client.queue("work")
    (ctl.folder / "data.npy").touch()


def check_completions(screen, prompt, program=""):
    for typed, added in COMPLETIONS.items():
        screen.expect_input(prompt)
        screen.type(f"{program}{typed}\t")
        screen.expect_input(prompt + program + typed + added)
        screen.type(CTRL_U)


def enter(screen, line, answer):
    screen.expect_input(PROMPT)
    screen.type(line + "\r")
    screen.expect(answer)


# ---- shell ----


def test_shell_completes_words_and_lists_the_choices(terminal, store):
    screen = terminal("tensorctl", "shell")
    check_completions(screen, PROMPT)
    enter(screen, "put %first 1", "%first: int64")
    screen.type("op Snapshot input=move(%f\t")
    screen.expect_input(PROMPT + "op Snapshot input=move(%first) ")
    screen.type(CTRL_U + "queue c\t")
    screen.expect("close  create")
    screen.expect_input(PROMPT + "queue c")
    screen.type(CTRL_U + CTRL_D)
    assert screen.finish() == 0


def test_shell_goes_on_after_a_failure_and_keeps_what_it_was_to_move(terminal):
    screen = terminal("tensorctl", "shell")
    enter(screen, "put %a [1, 2, 3]", "%a: int64 [3]")
    enter(screen, "op Reshape tensor=move(%a) shape=[2]", "error: Reshape")
    enter(screen, "get %a", "[1 2 3]")
    enter(screen, "help", "move(%NAME)")
    screen.expect_input(PROMPT)
    screen.type("quit\r")
    assert screen.finish() == 0


def test_ctrl_c_ends_a_line_or_a_wait_but_not_the_shell(ctl, terminal):
    client = ctl.daemon.connect()
    screen = terminal("tensorctl", "shell")
    enter(screen, "queue create q", "q: queue")
    screen.expect_input(PROMPT)
    screen.type("rm q")
    screen.expect_input(PROMPT + "rm q")
    screen.type(CTRL_C)
    screen.expect_input(PROMPT)
    screen.type("queue get q\r")
    wait_for_stats(client, waiters=1)
    screen.type(CTRL_C)
    screen.expect("cancelled")
    wait_for_stats(client, waiters=0)
    client.get("q").put(41)
    enter(screen, "queue get q", "41")
    enter(screen, "top", "q quits")
    screen.type(CTRL_C)
    screen.expect_input(PROMPT)
    screen.type(CTRL_D)
    assert screen.finish() == 0


def test_history_is_private_and_outlasts_shells_that_run_side_by_side(ctl, terminal):
    first, second = terminal("tensorctl", "shell"), terminal("tensorctl", "shell")
    second.expect_input(PROMPT)
    enter(first, "put 'é x' [1, 2]", "é x: int64")
    enter(second, "ping", "answers")
    assert (ctl.folder / "state/tensord/history").stat().st_mode & 0o077 == 0
    third = terminal("tensorctl", "shell")
    third.expect_input(PROMPT)
    third.type(UP)
    third.expect_input(PROMPT + "ping")
    third.type(UP)
    third.expect_input(PROMPT + "put 'é x' [1, 2]")
    second.expect_input(PROMPT)
    second.type(CTRL_R + "pin")
    second.expect("bck:pin")


def test_shell_reads_plain_lines_if_libedit_cannot_be_loaded(ctl, terminal):
    for number in 0, 2:
        (ctl.folder / f"libedit.so.{number}").write_bytes(b"not a library" * 100)
    screen = terminal("tensorctl", "shell", LD_LIBRARY_PATH=ctl.folder)
    screen.expect("no history or completion")
    screen.type("ping\r")
    screen.expect("answers")
    screen.type(CTRL_D)
    assert screen.finish() == 0


# ---- top ----


def test_top_follows_the_daemon_and_the_size_of_the_screen(ctl, terminal):
    screen = terminal("tensorctl", "top", "--interval", "20ms")
    screen.expect("0 B of 64 MiB")
    client = ctl.daemon.connect(label="trainer\x1b[2J")
    view = client.put(pattern(32 * MIB), name="\x1b[Hweights").numpy()
    screen.expect(f"[{'#' * 15:30}] 32 MiB of 64 MiB")
    screen.expect("\\x1b[Hweights  tensor  32 MiB")
    client.delete(prefix="\x1b")
    row = ["trainer\\x1b[2J", *["32", "MiB"] * 3]
    screen.until(lambda lines: row in [line.split()[2:] for line in lines] and "weights" not in "".join(lines))
    screen.expect("Delete")

    for i in range(40):
        ctl.daemon.connect(label="模型" * 40).publish(f"{i:0200}", view[:i])
    for size in (10, 40), (40, 200), (3, 10), (24, 80):
        screen.resize(*size)
        screen.until(lambda lines: lines[0].startswith("tensord a") and lines[1].startswith("42 conn"))
    screen.until(lambda lines: {"PID", "NAME", "OP"} <= {word for line in lines for word in line.split()[:1]})
    screen.type("q")
    assert screen.finish() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_top_restores_the_terminal_when_a_signal_ends_it(ctl, terminal, number):
    screen = terminal("tensorctl", "top", "--interval", "1ms")
    screen.expect("q quits")
    with ctl.daemon.paused():
        screen.process.send_signal(number)
        assert screen.finish() == -number


def test_top_can_be_suspended(terminal):
    screen = terminal("bash", "--norc", "--noprofile", PS1="$ ")
    screen.type("tensorctl top --interval 1h\r")
    screen.expect("q quits")
    screen.type(CTRL_Z)
    screen.expect("Stopped")
    assert not screen.screen.cursor.hidden
    screen.type("clear; fg; exit\r")
    screen.until(lambda lines: "q quits" in lines[0] and "requests/s" in lines[1])
    screen.type("q")
    assert screen.finish() == 0


# ---- Progress and colour ----


def test_large_files_show_a_bar_that_leaves_no_trace(ctl, terminal):
    np.save(ctl.folder / "large.npy", np.zeros(40 * MIB, np.uint8))
    np.save(ctl.folder / "small.npy", np.zeros(3))
    screen = terminal("sh", "-c", "tensorctl put x large.npy && tensorctl get x -o copy.npy")
    assert screen.finish() == 0
    assert b"Loading [" in screen.output and b"Saving [" in screen.output and b"of 40" in screen.output
    assert [line for line in screen.lines if line] == ["x: uint8 [41943040], 40 MiB on cpu"]
    ctl("rm", "x")
    assert ctl.run("put", "x", "large.npy")[1] == b""


@pytest.mark.parametrize("variables, has_colour", [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour_is_for_terminals_that_want_it(ctl, terminal, variables, has_colour):
    ctl("put", "x", "1")
    screen = terminal("sh", "-c", "tensorctl ls; tensorctl get y; tensorctl ls | cat", **variables)
    assert screen.finish() == 0
    heading, error, piped = (screen.screen.buffer[row][0] for row in (0, 2, 3))
    assert (heading.bold, error.fg == "red", b"\x1b" in screen.output) == (has_colour,) * 3 and not piped.bold


def test_a_person_who_gives_no_command_is_shown_them(terminal):
    screen = terminal("tensorctl", "queue")
    assert screen.finish() == 2
    screen.expect("  create ")


# ---- Other shells ----


def test_completion_in_bash(ctl, terminal, store):
    (ctl.folder / "rc").write_text('eval "$(tensorctl completion bash)"; PS1="$ "; unset HISTFILE\n')
    screen = terminal("bash", "--noprofile", "--rcfile", "rc", INPUTRC=os.devnull)
    check_completions(screen, "$ ", "tensorctl ")


@pytest.mark.parametrize("is_installed", [False, True])
def test_completion_in_zsh(ctl, terminal, store, is_installed):
    (ctl.folder / "functions").mkdir()
    (ctl.folder / "functions/_tensorctl").write_text((ROOT / "client/cli/completion/tensorctl.zsh").read_text())
    before, after = ("fpath+=($HOME/functions)", "") if is_installed else ("", 'eval "$(tensorctl completion zsh)"')
    lines = [before, "autoload -U compinit; compinit -u -D", after, "bindkey -e; PS1='$ '\n"]
    (ctl.folder / ".zshrc").write_text("\n".join(lines))
    check_completions(terminal(need_program("zsh"), "--no-globalrcs", ZDOTDIR=ctl.folder), "$ ", "tensorctl ")


def test_completion_finds_the_socket_on_the_line_and_is_quiet_without_one(ctl, store):
    ctl.environment |= {"TENSORD_SOCKET": "absent.sock", "THERE": ctl.daemon.address}
    assert ctl("__complete", "tensorctl get mo") == ""
    assert ctl("__complete", "tensorctl --socket $THERE get mo") == "words\ndel\n"
    assert ctl("__complete", "tensorctl --socket '$(touch ran)' get mo") == "" and not (ctl.folder / "ran").exists()


def test_keys_are_completed_from_a_handle_and_never_for_a_file(ctl, terminal, store):
    assert ctl("__complete", "tensorctl put y .model --key enc") == ""
    screen = terminal("tensorctl", "shell")
    enter(screen, "put %m @model", "%m: bundle")
    screen.expect_input(PROMPT)
    screen.type("get move(%m) --key enc\t")
    screen.expect_input(PROMPT + "get move(%m) --key encoder ")
    screen.type(CTRL_U)
    enter(screen, "put z 1", "z: int64")
    enter(screen, "handles", "%m      bundle")
