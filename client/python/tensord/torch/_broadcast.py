"""A tensor or a bundle on its way from one leader's daemon to the others': a manifest, and then each tensor's bytes."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import torch

from .._arrays import bytes_of
from .._client import Client
from .._dtypes import storage_of
from .._error import Error, invalid
from .._frameworks import torch_over
from .._objects import Bundle, Tensor
from .._writes import Patience
from ._link import Link
from ._upload import Upload


def find(client: Client, name: str) -> Tensor | Bundle:
    value = client.get(name)
    if not isinstance(value, (Tensor, Bundle)):
        raise invalid(f"expected {name!r} to be a tensor or a bundle, got a {type(value).__name__}")
    return value


def _send_manifest(link: Link, manifest: dict[str, Any], patience: Patience) -> None:
    encoded = np.frombuffer(bytearray(json.dumps(manifest).encode()), np.uint8)
    for message in np.array([encoded.size], np.int64), encoded:
        link.broadcast(torch.from_numpy(message), link.rank, patience)


def _receive_manifest(link: Link, source: int, patience: Patience) -> Any:
    size = np.empty(1, np.int64)
    link.broadcast(torch.from_numpy(size), source, patience)
    encoded = np.empty(size, np.uint8)
    link.broadcast(torch.from_numpy(encoded), source, patience)
    return json.loads(encoded.tobytes())


def _size_bytes(tensor: Tensor) -> int:
    return (
        bytes_of(tensor._view()).size if tensor.dtype == "string" else tensor.size * storage_of(tensor.dtype).itemsize
    )


def send(client: Client, link: Link, name: str, patience: Patience) -> Tensor | Bundle:
    try:
        value = find(client, name)
    except Error as error:
        _send_manifest(link, {"failure": [error.code, f"on the source's host: {error.message}"]}, patience)
        raise
    tensors, metadata = (dict(value), value.metadata) if isinstance(value, Bundle) else ({"": value}, None)
    entries = [(key, tensor.dtype, tensor.shape, _size_bytes(tensor)) for key, tensor in tensors.items()]
    _send_manifest(link, {"entries": entries, "metadata": metadata}, patience)
    for tensor in tensors.values():
        content = bytes_of(tensor._private_view())
        link.broadcast(torch_over(content, content.shape, "uint8"), link.rank, patience)
    return value


def receive(client: Client, link: Link, source: int, patience: Patience) -> Tensor | Bundle:
    """The network writes straight into the daemon's memory. The value has no name yet."""
    manifest = _receive_manifest(link, source, patience)
    if "failure" in manifest:
        raise Error(*manifest["failure"])
    tensors = {}
    for key, dtype, shape, size_bytes in manifest["entries"]:
        upload = Upload(client._connection, dtype, tuple(shape), size_bytes, patience)
        link.broadcast(upload.bytes(), source, patience)
        tensors[key] = client._connection.run("Put", value=upload.literal)
    return tensors[""] if manifest["metadata"] is None else client.bundle(tensors, metadata=manifest["metadata"])
