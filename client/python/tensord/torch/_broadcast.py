"""A tensor or a bundle on its way from one leader's daemon to the others': a manifest, and then each tensor's bytes."""

import json

import numpy as np
import torch

from .._client import Client
from .._deadlines import Deadline
from .._dtypes import bytes_of, storage_of
from .._error import Error, invalid
from .._frameworks.pytorch import torch_over
from .._objects import Bundle, Tensor
from .._protocols import Dynamic
from ._link import Link
from ._upload import Upload


def find(client: Client, name: str) -> Tensor | Bundle:
    value = client.get(name)
    if not isinstance(value, (Tensor, Bundle)):
        raise invalid(f"expected {name!r} to be a tensor or a bundle, got a {type(value).__name__}")
    return value


def _send_manifest(link: Link, manifest: dict[str, object], deadline: Deadline) -> None:
    encoded = np.frombuffer(bytearray(json.dumps(manifest).encode()), np.uint8)
    for message in np.array([encoded.size], np.int64), encoded:
        link.broadcast(torch.from_numpy(message), link.rank, deadline)


def _receive_manifest(link: Link, source: int, deadline: Deadline) -> Dynamic:
    size = np.empty(1, np.int64)
    link.broadcast(torch.from_numpy(size), source, deadline)
    encoded = np.empty(size, np.uint8)
    link.broadcast(torch.from_numpy(encoded), source, deadline)
    return json.loads(encoded.tobytes())


def _size_bytes(tensor: Tensor) -> int:
    return (
        bytes_of(tensor._view()).size if tensor.dtype == "string" else tensor.size * storage_of(tensor.dtype).itemsize
    )


def send(client: Client, link: Link, name: str, deadline: Deadline) -> Tensor | Bundle:
    try:
        value = find(client, name)
    except Error as error:
        _send_manifest(link, {"failure": [error.code, f"on the source's host: {error.message}"]}, deadline)
        raise
    tensors, metadata = (dict(value), value.metadata) if isinstance(value, Bundle) else ({"": value}, None)
    entries = [(key, tensor.dtype, tensor.shape, _size_bytes(tensor)) for key, tensor in tensors.items()]
    _send_manifest(link, {"entries": entries, "metadata": metadata}, deadline)
    for tensor in tensors.values():
        content = bytes_of(tensor._private_view())
        link.broadcast(torch_over(content, content.shape, "uint8"), link.rank, deadline)
    return value


def receive(client: Client, link: Link, source: int, deadline: Deadline) -> Tensor | Bundle:
    """The network writes straight into the daemon's memory. The value has no name yet."""
    manifest = _receive_manifest(link, source, deadline)
    if "failure" in manifest:
        raise Error(*manifest["failure"])
    tensors = {}
    for key, dtype, shape, size_bytes in manifest["entries"]:
        upload = Upload(client._connection, dtype, tuple(shape), size_bytes)
        link.broadcast(upload.bytes(), source, deadline)
        tensors[key] = client._connection.run("Put", value=upload.literal)
    return tensors[""] if manifest["metadata"] is None else client.bundle(tensors, metadata=manifest["metadata"])
