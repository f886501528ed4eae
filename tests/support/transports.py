"""The two ways for a libtensord client's frames to travel, for tests that must hold over each."""

from pathlib import Path

# A ring comes early, so that even a short-lived client spends most of its life on it.
TRANSPORT_FLAGS = {"ring": ("--ring-after", 4), "socket": ("--ring-after", 0)}


def transport_in_use(daemon):
    return "ring" if "memfd:tensord-ring" in Path(f"/proc/{daemon.pid}/maps").read_text() else "socket"
