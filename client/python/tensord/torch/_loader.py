"""A DataLoader whose batches come through the daemon.

Only its collate_fn changes, so sampling, order, seeds, errors and shutdown are still PyTorch's. Each worker puts its
batches in an ephemeral queue of its own, and sends a parcel down PyTorch's pipe, which unpickles as the batch. So a
batch that is never taken goes with its worker, however that ends, and none expires before then.
"""

import contextlib
import functools
import os
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import torch
from torch._utils import ExceptionWrapper
from torch.utils._pytree import tree_any_only, tree_map_only
from torch.utils.data._utils.collate import collate_tensor_fn, default_collate_fn_map

from .._client import Client, connect, spawn
from .._error import Error, invalid, suppress_code
from .._objects import Bundle, Queue, Tensor
from .._protocols import External, Reduction
from ._batches import BatchBuffers, Outline, Packer, assemble

Loader = TypeVar("Loader", bound=torch.utils.data.DataLoader)

_CAPACITY = 2**31 - 1  # It is prefetch_factor that bounds a worker's queue.


class _Inbox:
    """The end of a loader at which its batches arrive."""

    def __init__(self, client: Client) -> None:
        self.client, self.buffers = client, BatchBuffers()


# By the token on a parcel. The copies of a loader in one process share theirs.
_inboxes: weakref.WeakValueDictionary[str, _Inbox] = weakref.WeakValueDictionary()


class _Parcel:
    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def __reduce__(self) -> Reduction:
        return _receive, self._arguments


def _receive(token: str, outline: Outline, queue_name: str | None, number: str) -> object:
    inbox = _inboxes[token]
    try:
        return assemble(outline, {} if queue_name is None else _take(inbox.client, queue_name, number), inbox.buffers)
    except Error:
        # Raising here would end the thread that pins memory, or leave the loader waiting for this batch for ever.
        return ExceptionWrapper(where="while receiving a batch from tensord")


def _take(client: Client, queue_name: str, number: str) -> Bundle:
    try:
        queue = client.get(queue_name)
    except Error as error:
        if error.code != "NOT_FOUND":
            raise
        raise Error("DATA_LOSS", "a batch has gone, because its DataLoader worker or the daemon has ended") from None
    # The batch is there, and with any timeout a daemon that is slow to answer would cost it.
    take = functools.partial(client._connection.run_at_once, "QueueGet", queue=queue)
    try:
        stored: Bundle = take()
        while stored.metadata["number"] != number:  # An interrupt has cost an earlier batch its parcel.
            stored = take()
        return stored
    finally:
        queue.release()  # In a traceback, the queue would keep the worker's other batches.


def _is_lost(queue: Queue) -> bool:
    """Whether a restart of the daemon has lost the queue."""
    with suppress_code("DATA_LOSS"):
        queue.size()
        return False
    return True


@contextlib.contextmanager
def _stacking_with(packer: Packer) -> Iterator[None]:
    """This also reaches a custom collate_fn that calls default_collate. A user's own entry for tensors stays."""
    usual = default_collate_fn_map[torch.Tensor]
    if usual is collate_tensor_fn:
        default_collate_fn_map[torch.Tensor] = packer.stack
    try:
        yield
    finally:
        default_collate_fn_map[torch.Tensor] = usual


class _Collator:
    """The collate_fn that `deliver` installs. A loader without workers has no `client`."""

    _is_packing = False  # The collate_fn of one may call another, which must then give its batch and not a parcel.

    def __init__(self, collate_fn: Callable[[External], object], client: Client | None, token: str) -> None:
        self.collate_fn, self.client, self.token = collate_fn, client, token
        self._inbox = None if client is None else _inboxes.setdefault(token, _Inbox(client))
        self._outbox: tuple[str, Queue] | None = None  # Only ever in a worker.
        self._n_sent = 0

    def __reduce__(self) -> Reduction:
        return _Collator, (self.collate_fn, self.client, self.token)

    def __call__(self, samples: object) -> object:
        if self.client is None or _Collator._is_packing or torch.utils.data.get_worker_info() is None:
            batch = self.collate_fn(samples)
            return tree_map_only(Tensor, Tensor.torch, batch) if tree_any_only(Tensor, lambda _: True, batch) else batch
        packer = Packer(self.client)
        _Collator._is_packing = True
        try:
            with _stacking_with(packer):
                outline = packer.outline(self.collate_fn(samples))
        finally:
            _Collator._is_packing = False
        stored, number = packer.commit(), str(self._n_sent)
        self._n_sent += 1
        return _Parcel(self.token, outline, self._send(self.client, stored, number) if stored else None, number)

    def _send(self, client: Client, stored: Mapping[str, Tensor], number: str) -> str:
        if self._outbox is None or _is_lost(self._outbox[1]):
            name = f"torch/loader/{os.getpid()}-{uuid.uuid4().hex}"
            self._outbox = name, client.queue(name, _CAPACITY, ephemeral=True)
        name, queue = self._outbox
        queue.put(stored, metadata={"number": number})
        return name


def deliver(loader: Loader, client: Client | None = None) -> Loader:
    """Makes a DataLoader's workers deliver their batches through tensord, instead of /dev/shm. Returns that loader.

    Without a `client` it uses the daemon of $TENSORD_SOCKET, or else starts one that ends with the loader. A
    tensord.Tensor that the collate_fn puts in a batch arrives as a torch.Tensor.
    """
    if not isinstance(loader, torch.utils.data.DataLoader):
        raise invalid(f"expected a DataLoader, got {type(loader).__name__}")
    if not (client is None or isinstance(client, Client)):
        raise invalid(f"client: expected a tensord.Client, got {type(client).__module__}.{type(client).__name__}")
    if loader.num_workers == 0:
        client = None
    elif client is None:
        # Never the host's service unasked, since all its clients could read the batches.
        client = connect(label="loader") if os.environ.get("TENSORD_SOCKET") else spawn(label="loader")
    collate_fn = loader.collate_fn.collate_fn if isinstance(loader.collate_fn, _Collator) else loader.collate_fn
    loader.collate_fn = _Collator(collate_fn, client, uuid.uuid4().hex)
    loader._iterator = None  # Persistent workers would go on with the old function.
    return loader
