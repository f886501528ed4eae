"""What all formats share: knowing a file, publishing all or nothing, replacing a file, and being interrupted."""

import asyncio
import contextlib
import gzip
import os
import pickle
import random
import resource
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save

import tensord
import tensord.aio
from support import MIB, fails, same, wait_for_stats, wait_until
from support.files import npy, npz, random_array, safetensors_by_hand, same_items

ARRAYS = {"a": np.arange(6).reshape(2, 3), "b": np.ones(3, "f2")}


def test_foreign_file_is_called_what_it_is(files):
    good = npy(np.arange(6))
    for content, cause in [
        *((pickle.dumps([1], protocol), "a pickle, which is never loaded") for protocol in (2, 3, 4, 5)),
        (gzip.compress(good), "gzip"),
        (b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"```json\n[1]\n```\n", "starts with '```json"),
        (b"// exported\n[1]\n", "starts with '// exported"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (bytes(1000), "an unfinished download"),
        (b"1,2\n3,4\n", "starts with '1,2\\x0a"),
        (b"\x1b[2JEntry not found", "starts with '\\x1b[2JEntry not found'"),
    ]:
        files.refuses(content, cause)
    files.refuses_path("absent.npy", "No such file", "NOT_FOUND")
    files.refuses_path("/dev/zero", "zeros")


def test_load_publishes_only_what_is_whole(files):
    bundle = files.load(npz(ARRAYS), name="x", device="cpu")
    assert isinstance(bundle, tensord.Bundle) and isinstance(files.load(b"[1]"), tensord.Tensor)
    version = files.client.get("x").version
    with fails("INVALID_ARGUMENT", "truncated"):
        files.load(save(ARRAYS)[:-1], name="x")
    assert files.client.get("x").version == version and same_items(files.client.get("x"), ARRAYS)
    with fails("INVALID_ARGUMENT"):
        files.load(npz(ARRAYS), name="")
    bundle.release()
    files.client.delete("x")
    wait_for_stats(files.client, bytes_in_use=0)


def test_bad_arguments(files):
    for path in None, 3, "a\0b", "\ud800", "":
        with fails("INVALID_ARGUMENT", "path"):
            files.client.load(path)
        with fails("INVALID_ARGUMENT", "path"):
            files.client.save(1, path)
    with fails("INVALID_ARGUMENT", "device"):
        files.load(b"[1]", device=0)
    files.refuses_to_save(1, "out.npy", "expected the format", format="csv")
    files.refuses_to_save(1, "out.PT", "cannot write .pt")
    files.refuses_to_save(1, "out.bin", "cannot write .bin")
    files.refuses_to_save(files.client.queue(), "out.npy", "this is a queue")
    with fails("NOT_FOUND", "absent/out.npy"):
        files.save(1, "absent/out.npy")
    with fails("INVALID_ARGUMENT", "Is a directory"):
        files.save(1, ".")


def test_format_of_a_save(files):
    assert np.load(files.save(1, "tensor.v2")) == 1
    assert same_items(load_file(files.save(ARRAYS, "bundle")), ARRAYS)
    assert same_items(np.load(files.save(ARRAYS, "bundle.bin", format="npz")), ARRAYS)


def test_load_and_save_in_a_pipeline(files):
    with files.client.pipeline():
        tiled = files.client.raw_ops.Tile(input=files.load(b"[1, 2]", name="x"), multiples=[2])
        assert np.load(files.save(tiled, "a.npy")).tolist() == [1, 2, 1, 2]
        assert np.load(files.save(files.client.get("x"), "b.npy")).tolist() == [1, 2]


def test_load_to_a_device_keeps_strings_on_the_host_and_needs_little_room_there(start_daemon, tmp_path):
    client = start_daemon("--memory", "4M", "--gpu-memory", "16M", "--device", "opencl:0").connect()
    arrays = {str(i): random_array(2 * MIB, "u1", i) for i in range(5)} | {"small": np.arange(3)}
    np.savez(tmp_path / "in.npz", **arrays, words=["a"])
    bundle = client.load(tmp_path / "in.npz")
    assert {key: tensor.device for key, tensor in bundle.items()} == dict.fromkeys(arrays, "opencl:0") | {
        "words": "cpu"
    }
    client.save(bundle, tmp_path / "out.npz")
    assert same_items(np.load(tmp_path / "out.npz"), np.load(tmp_path / "in.npz"))
    with fails("RESOURCE_EXHAUSTED", "no room for 10.0 MiB on opencl:0"):
        client.load(tmp_path / "in.npz")


def test_save_that_fails_midway_leaves_the_old_file_and_no_other(files):
    files.client.put(np.zeros(100000, int), name="x")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))}
    for name in "out.npy", "out.npz", "out.safetensors", "out.json":
        path = files.write(name, b"old")
        assert b"File too large" in files.tensorctl("get", "x", "-o", name, **limit).stderr
        assert os.listdir() == [name] and path.read_bytes() == b"old"
        path.unlink()


def test_save_replaces_a_links_target_and_keeps_its_mode(files):
    target, link = files.folder / "deep" / ("n" * 251 + ".npy"), files.folder / "link.npy"
    target.parent.mkdir()
    link.symlink_to(target.relative_to(files.folder))
    files.client.put(1, name="x")
    files.tensorctl("get", "x", "-o", "link.npy", umask=0o027, check=True)
    assert stat.S_IMODE(target.stat().st_mode) == 0o640

    target.chmod(0o604)
    with open(target, "rb") as old_reader:
        files.save(2, "link.npy")
        assert (np.load(old_reader), np.load(target)) == (1, 2)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o604
    assert os.listdir(target.parent) == [target.name]


def test_save_to_a_non_blocking_pipe(files):
    array = random_array(MIB, "u1")
    files.client.put(array, name="x")
    done = files.tensorctl("get", "x", "-o", "-", preexec_fn=lambda: os.set_blocking(1, False))
    assert done.stdout == npy(array)


@pytest.fixture
def stalled():
    """A FIFO that has the header of a 1 MiB tensor, and never its data."""
    os.mkfifo("stalled")
    with open("stalled", "r+b", buffering=0) as fifo:
        header = {"w": {"dtype": "U8", "shape": [MIB], "data_offsets": [0, MIB]}}
        fifo.write(safetensors_by_hand(header, bytes(64)))
        yield "stalled"


def test_ctrl_c_ends_a_load_and_frees_its_memory(files, stalled):
    def interrupt():
        wait_for_stats(files.daemon.connect(), bytes_in_use=MIB)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        files.client.load(stalled, name="x")
    thread.join()
    wait_for_stats(files.client, bytes_in_use=0, names=0)


def test_closing_the_client_ends_a_load(files, stalled):
    other = files.daemon.connect()
    thread = threading.Thread(target=lambda: (wait_for_stats(files.client, bytes_in_use=MIB), other.close()))
    thread.start()
    with fails("UNAVAILABLE"):
        other.load(stalled)
    thread.join()
    wait_for_stats(files.client, bytes_in_use=0)


def test_aio_loads_saves_and_is_cancelled(files, stalled):
    async def main():
        async with tensord.aio.connect(files.daemon.address) as client:
            task = asyncio.create_task(client.load(stalled))
            await asyncio.to_thread(wait_for_stats, files.client, bytes_in_use=MIB)
            task.cancel()
            await asyncio.to_thread(wait_for_stats, files.client, bytes_in_use=0)
            await client.save(ARRAYS, "out.npz")
            bundle = await client.load("out.npz", name="x")
            assert isinstance(bundle, tensord.aio.Bundle) and same(await bundle["a"].numpy(), ARRAYS["a"])

    asyncio.run(main())
    assert same_items(files.client.get("x"), ARRAYS)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_restart_in_the_middle_of_a_load_gives_all_or_nothing(supervise, tmp_path, how):
    """All, if the old daemon had not yet made the first tensor."""
    service, path = supervise("--memory", "64M"), tmp_path / "fifo"
    arrays = {key: random_array(MIB, "u1", seed) for seed, key in enumerate("abcd")}
    content = save(arrays)
    os.mkfifo(path)

    def feed():
        with contextlib.suppress(BrokenPipeError), open(path, "wb") as fifo:
            fifo.write(content[: 3 * MIB // 2])
            fifo.flush()
            service.restart(how)
            fifo.write(content[3 * MIB // 2 :])

    client = service.connect()
    with ThreadPoolExecutor() as pool:
        feeding = pool.submit(feed)
        try:
            assert same_items(client.load(path, name="x"), arrays)
            client.delete("x")
        except tensord.Error as error:
            assert error.code in ("DATA_LOSS", "UNAVAILABLE") and client.list() == []
        feeding.result()
    wait_for_stats(client, bytes_in_use=0)
    (tmp_path / "file").write_bytes(content)
    assert same_items(client.load(tmp_path / "file"), arrays)


def test_mutated_files_load_or_are_refused(files):
    generator = random.Random(0)
    arrays = ARRAYS | {"words": np.array([["é", "b"], ["c", ""]], order="F")}
    seeds = [npy(arrays["words"]), npz(arrays), npz(arrays, np.savez_compressed), save(ARRAYS), b'[["a"], ["\\u00e9"]]']
    outcomes = set()
    for _ in range(800):
        content = bytearray(generator.choice(seeds))
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(content))
            content[at : at + generator.choice([0, 1, 1, 4])] = generator.choice([b"\0", b"9", b"\xff", b"\xff" * 4])
        try:
            files.load(content)
            outcomes.add("OK")
        except tensord.Error as error:
            assert error.message.startswith(str(files.folder)), error
            outcomes.add(error.code)
    assert {"OK", "INVALID_ARGUMENT"} <= outcomes <= {"OK", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"}
    wait_until(lambda: files.client.stats()["bytes_in_use"] == 0)
