"""The configuration file, as --check-config and a starting daemon read it."""

import os
import re
import subprocess

import pytest

from support import BUILD, MIB, PATIENCE_S, ROOT

CLEAN = "socket = /run/a#b.sock\nread-only-users = 0, 61001\nmemory = 1536M\ndevice = gpu:0\nlog-level = debug\n"
NOT_UTF8 = "line {line}: the text is not UTF-8, as it has the byte 0x{byte}; save it as UTF-8"


def run(*flags):
    return subprocess.run([BUILD / "tensord", *flags], capture_output=True, text=True, timeout=PATIENCE_S)


def check(file, contents, *flags):
    file.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return run("--check-config", file, *flags)


FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "accents": "# größe\n" + CLEAN,
    "comments": "; one\n\n  # two = 2\n" + CLEAN.replace("\n", " # it's\n", 2).replace("M\n", "M\t;so\n"),
    "long line": "#" * 100_000 + "\n" + CLEAN.replace(",", " " * 100_000),
    "section": "[ Tensord ] # all\n" + CLEAN,
    "tight": CLEAN.replace(" ", ""),
    "tabs and indents": CLEAN.replace(" ", "\t").replace("\n", " \t\n\t  "),
    "colons": CLEAN.replace(" =", ":"),
    "flags": re.sub(r"(?m)^(\S+) =", r"--\1", CLEAN),
    "capitals and underscores": CLEAN.upper().replace("-", "_").replace("/RUN/A#B.SOCK", "/run/a#b.sock"),
    "double quotes": re.sub(r"= (.*)", r'= "\1" # so', CLEAN),
    "single quotes": re.sub(r"= (.*)", r"= '\1'", CLEAN),
    "names and units": CLEAN.replace("0, 61001", "root 61001,").replace("1536M", "1.5 gb"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_write_it_means_the_same(file, form):
    result = check(file, FORMS[form])
    assert (result.returncode, result.stdout, result.stderr) == (0, CLEAN, "")


def test_a_share_is_of_what_the_default_is_half_of(file, client):
    (size, unit) = re.fullmatch(r"memory = (\d+)(\w?)\n", check(file, "memory = 50 %").stdout).groups()
    assert int(size) << 10 * " KMGT".index(unit or " ") == client.stats()["bytes_limit"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("memory = lots", "memory: expected a size such as 512M, 8G or 50%, got 'lots'"),
        ("memory = 1,5G", "memory: expected a size such as 512M, 8G or 50%, got '1,5G'"),
        ("memory = 8", "memory: expected a size from 1 MiB to 64 TiB, got '8'"),
        ("memory = 150%", "memory: expected a share of at most 100%, got '150%'"),
        ("memory =", "memory: expected a size such as 512M, 8G or 50%, got ''"),
        ("inline-bytes = 32.768", "inline-bytes: expected a whole number of bytes, or a unit, got '32.768'"),
        ("max-handles = 1.000", "max-handles: expected a number from 1 to 2147483647, got '1.000'"),
        ("device = tpu", "device: expected a device such as cpu, gpu:0 or opencl:0, got 'tpu'"),
        ("socket = ~/socket", "socket: expected a path that starts with /, got '~/socket'"),
        ("read-only-users = root, no-such-user", "read-only-users: there is no user 'no-such-user'"),
        ("socket = \u201c/a\u201d", "socket: expected a path that starts with /, got '\u201c/a\u201d'"),
        ("socket-group = 1 2", "socket-group: expected at most 1"),
        ("threads = 3", "threads has another value on line 2; keep one line"),
        ("memroy = 1G", "unknown key 'memroy'; the keys are the flags in tensord --help"),
        ("\x1b[31m = 1", "unknown key '\\x1b[31m'; the keys are the flags in tensord --help"),
        ("owner = 1", "owner can only be a flag"),
        ("memory", "expected key = value, got 'memory'"),
        ("= 1G", "expected key = value, got '= 1G'"),
        ('memory = "1G', "a quote is not closed"),
        ('read-only-users = "root", "bin"', "expected nothing after the closing quote, got ', \"bin\"'"),
        ("[Service]", "expected no section, or [tensord], got '[Service]'"),
    ],
)
def test_an_error_names_the_line_and_the_cause(file, line, cause):
    result = check(file, f"# first\r\nthreads = 2\r\n\r\n{line}\r\n")
    assert (result.returncode, result.stdout, result.stderr) == (2, "", f"tensord: error: {file}, line 4: {cause}\n")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (CLEAN.encode("utf-16"), NOT_UTF8.format(line=1, byte="ff")),
        (CLEAN.encode("utf-16-le"), NOT_UTF8.format(line=1, byte="00")),
        (CLEAN.encode("utf-32-be"), NOT_UTF8.format(line=1, byte="00")),
        ((CLEAN + "# größe").encode("latin-1"), NOT_UTF8.format(line=6, byte="f6")),
        (b"\n" * (MIB + 1), "it is larger than 1 MiB"),
    ],
    ids=["UTF-16", "UTF-16 without a mark", "UTF-32", "Latin-1", "large"],
)
def test_a_file_that_is_not_text_is_refused(file, contents, cause):
    assert check(file, contents).stderr == f"tensord: error: cannot read {file}: {cause}\n"


@pytest.mark.parametrize("value", ['/a"b', '"/a #b"', "'/a \"b'", "/'a' \"b\""])
def test_a_path_is_printed_in_quotes_that_it_lacks(file, value):
    assert check(file, f"socket = {value}").stdout == f"socket = {value}\n"


def test_only_a_regular_file_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path, tmp_path / "pipe":
        assert "it is not a regular file" in run("--check-config", path).stderr


def test_a_file_may_be_missing_only_with_a_dash(start_daemon, tmp_path):
    path = tmp_path / "absent.conf"
    with pytest.raises(RuntimeError, match=r"cannot read .*absent\.conf: No such file"):
        start_daemon("--config", path)
    assert f"there is no {path}, so the defaults hold" in start_daemon(f"--config=-{path}").stderr
    path.write_text("memory = lots")
    assert run(f"--config=-{path}", "--check-config").returncode == 2


def test_a_check_needs_a_file():
    assert "--check-config: expected a FILE" in run("--check-config").stderr


def test_flags_win_wherever_they_stand(start_daemon, file):
    file.write_text("memory = 8M\nmax-handles = 7\n")
    assert run("--memory=4M", "--config", file, "--check-config").stdout == "memory = 4M\nmax-handles = 7\n"
    assert start_daemon("--config", file).connect().stats()["bytes_limit"] == 8 * MIB
    assert start_daemon("--config", file, "--memory", "4M").connect().stats()["bytes_limit"] == 4 * MIB


def test_the_shipped_file_sets_nothing_and_shows_the_defaults(start_daemon, file, reload):
    shipped = (ROOT / "systemd" / "tensord.conf").read_text()
    result = check(file, shipped)
    assert (result.returncode, result.stdout) == (0, "")
    daemon = start_daemon("--config", file)
    defaults, examples = re.sub(r"(?m)^#(?=\w)", "", shipped).split("These two are examples")
    assert reload(daemon, defaults) == "tensord: info: reloaded, and changed nothing\n"
    assert check(file, "#" + examples).stdout == "threads = 8\ngpu-memory = 4G\n"
