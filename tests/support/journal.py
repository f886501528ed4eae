"""Reads and writes the records of a restart journal of version 1."""

import ctypes
import os
import struct

LOG_START, FIRST_ENTRY_MARK = 128, b"1" * 8

xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]


def read_records(fd):
    """By key, as docs/restarts.md describes them."""
    file = os.pread(fd, os.fstat(fd).st_size, 0)
    offset, end = struct.unpack_from("<QQ", file, 32 if file[24:32] == FIRST_ENTRY_MARK else 64)
    records = {}
    while offset < end:
        key, size = struct.unpack_from("<II", file, offset)
        records[key] = file[offset + 8 : offset + 8 + size]
        offset += 8 + size
    return {key: record for key, record in records.items() if record}


def write_records(fd, records):
    entries = [struct.pack("<II", key, len(record)) + record for key, record in records.items()]
    checksum = 0
    for entry in entries:
        checksum = xxh3(entry, len(entry), checksum)
    log = b"".join(entries)
    stretch = struct.pack("<QQQ", LOG_START, LOG_START + len(log), checksum)
    os.pwrite(fd, FIRST_ENTRY_MARK + stretch + struct.pack("<Q", xxh3(stretch, len(stretch), 0)), 24)
    os.pwrite(fd, log, LOG_START)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)
