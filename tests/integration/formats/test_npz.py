"""Archives from NumPy and from zipfile, with what other archivers add to them."""

import io
import struct
import warnings
import zipfile

import numpy as np
import pytest

from support import MIB, same
from support.files import NUMBERS, npy, npy_by_hand, npy_header, npz, random_array, same_items

ARRAYS = {
    **{f"of {code}": random_array((3, 4), code) for code in NUMBERS},
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "f4"),
    "large": random_array((700, 500), "i4"),
    "zeros": np.zeros(3 * MIB, "u1"),
    "deep/é 重み.npy": random_array((90, 100), ">f8").T,
    "": np.array(1),
}
ONE = npy(np.arange(100))


class Unseekable(io.BytesIO):
    """Makes zipfile put sizes in data descriptors, after the data."""

    def seek(self, *_):
        raise OSError


def archive(*members, file=None, comment=b"", **options):
    file = file or io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w", **options) as z:
        z.comment = comment
        for name, content in members:
            z.writestr(name, content)
    return file.getvalue()


def patched(content, record, offset, layout, value):
    """Changes a field of the last record that has this signature."""
    changed = bytearray(content)
    struct.pack_into(layout, changed, content.rindex(record) + offset, value)
    return bytes(changed)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archive_becomes_a_bundle_and_is_saved_again(files, save):
    for bundle in files.load(npz(ARRAYS, save)), files.pipe(npz(ARRAYS, save)):
        assert list(bundle) == list(ARRAYS) and same_items(bundle, ARRAYS)
    with np.load(files.save(bundle, "out.NPZ")) as saved:
        assert saved.files == list(ARRAYS) and same_items(saved, ARRAYS) and saved.zip.testzip() is None
    (files.folder / "pipe.npz").symlink_to("/dev/stdout")
    assert files.tensorctl("get", "piped", "-o", "pipe.npz").stdout == (files.folder / "out.NPZ").read_bytes()


def test_text_no_arrays_and_a_lone_tensor(files):
    words = np.array([["é", ""], ["b", "long"]])
    assert same_items(np.load(files.save(files.load(npz({"words": words})), "out.npz")), {"words": words})
    assert np.load(files.save(files.load(npz({})), "out.npz")).files == []
    assert same_items(np.load(files.save(np.arange(3), "out.npz")), {"arr_0": np.arange(3)})


def test_zip64_and_data_descriptors(files, monkeypatch):
    members = [(f"{key}.npy", npy(array)) for key, array in ARRAYS.items()]
    for limit in zipfile.ZIP64_LIMIT, 200:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
        for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
            content = archive(*members, compression=method, comment=b"made by hand")
            assert (b"PK\6\6" in content[-200:]) == (limit == 200) and same_items(files.load(content), ARRAYS)
    monkeypatch.undo()
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        assert same_items(files.load(archive(*members, compression=method, file=Unseekable())), ARRAYS)


@pytest.mark.long
def test_more_members_than_plain_zip_can_count(files):
    one = files.client.put(7)
    path = files.save({str(i): one for i in range(66000)}, "many.npz")
    with np.load(path) as saved:
        assert len(saved.files) == 66000 and saved["65999"] == 7
    bundle = files.client.load(path)
    assert len(bundle) == 66000 and bundle["65999"].numpy() == 7


@pytest.mark.long
def test_archive_past_4_gib(start_daemon, tmp_path):
    client = start_daemon("--memory", "9G").connect()
    client.save({"big": client.raw_ops.Fill(dims=[2**29 + 1], value=3), "after": [1, 2]}, tmp_path / "big.npz")
    with np.load(tmp_path / "big.npz") as saved:
        assert saved.zip.testzip() is None and saved["after"].tolist() == [1, 2]
    bundle = client.load(tmp_path / "big.npz")
    assert bundle["after"].numpy().tolist() == [1, 2] and (bundle["big"].numpy()[2**29 - 1 :] == 3).all()
    (tmp_path / "big.npz").unlink()


def test_members_as_other_tools_name_them(files):
    clutter = [("d/", b""), ("__MACOSX/d/._a.npy", b"\0\5\x16\7"), ("d/.DS_Store", b"\0\0\0\1Bud1")]
    odd = ["d/a.npy", "bare", "../up.npy", "\x1b[2J\n.npy", "padded.npy"]
    bundle = files.load(archive(*clutter, *((name, ONE + b"\0" * 5000 * ("padded" in name)) for name in odd)))
    assert same_items(bundle, {name.removesuffix(".npy"): np.arange(100) for name in odd})
    # Without the flag that says UTF-8.
    assert list(files.load(archive(("??.npy", ONE)).replace(b"??.npy", "é.npy".encode()))) == ["é"]
    assert list(files.load(archive(("?.npy", ONE)).replace(b"?.npy", "é.npy".encode("cp437")))) == ["é"]


def test_later_member_replaces_one_of_the_same_name(files):
    content = archive(("a.npy", ONE), ("b.npy", ONE), ("a.npy", npy(5)))
    assert same(files.load(content)["a"], np.load(io.BytesIO(content))["a"])


def test_bad_archive_is_named_with_its_cause(files):
    good, deflated = archive(("a.npy", ONE)), archive(("a.npy", ONE), compression=zipfile.ZIP_DEFLATED)
    central, end = b"PK\1\2", b"PK\5\6"
    late = npz({"first": np.zeros(MIB), "last": np.full(9000, 0x0102030405060708)})
    for content, cause in [
        *((good[:length], "truncated") for length in (4, 100, len(good) - 30, len(good) - 1)),
        (late.replace(b"\x08\7\6\5", b"\x09\7\6\5", 1), "member 'last.npy': the archive is damaged: the checksum"),
        (deflated[:35] + b"\xff" + deflated[36:], "damaged: invalid block type"),
        (patched(deflated, central, 20, "<I", 90), "ends early"),
        (patched(deflated, central, 24, "<I", len(ONE) + 1), "truncated"),
        (good.replace(b"\n", b"\r\n"), "bytes have been added or lost"),
        (patched(good, central, 20, "<I", 2**31), "claim more bytes"),
        (patched(good, central, 28, "<H", 999), "malformed"),
        (patched(good, central, 42, "<I", 1), "member 'a.npy' is not where its directory says"),
        (patched(good, central, 46, "c", b"b"), "member 'b.npy' is not where its directory says"),
        (patched(archive(("xDS_Store", ONE)), central, 46, "c", b"."), "is not where its directory says"),
        (patched(good, central, 42, "<I", 2**31), "past its end"),
        (patched(good, central, 8, "<H", 1), "encrypted"),
        (patched(good, end, 4, "<H", 1), "split"),
        (patched(good, end, 10, "<H", 2), "that it counts"),
        (good.replace(b"a.npy", b"\0.npy"), "without a NUL"),
        (archive(("a.npy", ONE), compression=zipfile.ZIP_BZIP2), "bzip2"),
        (archive(("a.npy", ONE), ("a", ONE)), "the same key"),
        (archive(("k" * 1025, ONE)), "at most 1024 bytes"),
        (archive(("a.npy", ONE + bytes(2 * MIB))), "got 2 MiB more"),
        (archive(("a.npy", ONE[:-1])), "member 'a.npy': the file is truncated"),
        (archive(("a.npy", ONE), ("\x1b.txt", b"notes")), r"member '\x1b.txt': expected a .npy file"),
        (npz({"a": 1, "b": np.array([{}])}), "member 'b.npy': dtype '|O' holds pickled"),
        (archive(("model/data.pkl", b"\x80\2}."), ("model/version", b"3")), "PyTorch checkpoint"),
    ]:
        files.refuses(content, cause)


def test_small_archive_that_inflates_past_the_budget(files):
    claim = archive(("a.npy", npy_by_hand(npy_header(shape=f"({2**30},)"))), compression=zipfile.ZIP_DEFLATED)
    files.refuses(patched(claim, b"PK\1\2", 24, "<I", 2**32 - 2), "no room for 2 GiB", "RESOURCE_EXHAUSTED")
    _most = files.client.empty(63 * MIB, "uint8")
    text = npz({"a": np.full(3000, b"x" * 1000)}, np.savez_compressed)
    files.refuses(text, "no room for over 1 MiB of text", "RESOURCE_EXHAUSTED")


def test_save_refuses_a_key_that_is_no_safe_path_and_a_dtype_that_it_would_lose(files):
    for key in "../a", "a/../../b", "/etc/a":
        files.refuses_to_save({"fine": 1, key: 1}, "out.npz", "out of the archive")
    for key in "a\nb", "\x1b[2J", "..\\a", "\x9b", "\u202eypn":
        files.refuses_to_save({key: 1}, "out.npz", "no control character or backslash")
    files.refuses_to_save({"w": files.client.put(1, dtype="bfloat16")}, "out.npz", "tensor 'w': .npy has no bfloat16")
    fine = ["a..b/..c", "é" * 512]
    assert np.load(files.save(dict.fromkeys(fine, 1), "out.npz")).files == fine
