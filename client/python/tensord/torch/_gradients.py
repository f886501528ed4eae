"""Gradients summed over a Group: after a backward pass, or during one by DistributedDataParallel."""

# DistributedDataParallel compares a hook's annotations with its own types, so here they must not be strings.

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from .._error import invalid
from .._writes import Patience
from ._group import Group
from ._terms import to_keep, to_read, write_share

_BUCKET_BYTES = 25 << 20


def _buckets(parameters: list[Any]) -> Iterator[list[Any]]:
    """Runs of one dtype and device. The daemon holds a bucket for each rank, and not all its gradients."""
    kinds: dict[object, list[Any]] = {}
    for parameter in parameters:
        kinds.setdefault((parameter.dtype, parameter.device), []).append(parameter)
    for alike in kinds.values():
        bucket: list[Any] = []
        size_bytes = 0
        for parameter in alike:
            if bucket and size_bytes + parameter.nbytes > _BUCKET_BYTES:
                yield bucket
                bucket, size_bytes = [], 0
            bucket.append(parameter)
            size_bytes += parameter.nbytes
        yield bucket


def _cut(flat: Any, bucket: list[Any]) -> list[Any]:
    """A view for each parameter, with its strides as fused optimizers need, and one of the elements that are left."""
    *pieces, rest = flat.split([*(parameter.numel() for parameter in bucket), len(bucket)])
    return [
        piece.view(parameter.shape)
        if parameter.is_contiguous()
        else piece.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
        for piece, parameter in zip(pieces, bucket, strict=True)
    ] + [rest]


def _pack(bucket: list[Any], divisor: int, flat: Any, base: Any) -> None:
    """The gradients, and after them a 1 for each that exists."""
    sources = [parameter.grad for parameter in bucket]
    sources.append(torch.tensor([each is not None for each in sources], dtype=flat.dtype, device="cpu"))
    bases = [None] * len(sources) if base is None else _cut(base, bucket)
    for source, by, term, below in zip(sources, [divisor] * len(bucket) + [1], _cut(flat, bucket), bases, strict=True):
        if source is None:
            term.zero_() if below is None else term.copy_(below)
        elif source.layout != torch.strided:
            raise invalid(f"expected dense gradients, got a {source.layout} one of shape {tuple(term.shape)}")
        else:
            write_share(source, by, term, below)


def _sum_bucket(group: Group, bucket: list[Any], divisor: int, patience: Patience) -> list[tuple[Any, Any]]:
    size = sum(parameter.numel() for parameter in bucket) + len(bucket)
    flat = group._add_up((size,), bucket[0].dtype, functools.partial(_pack, bucket, divisor), patience)
    *totals, counts = _cut(to_keep(flat).to(bucket[0].device), bucket)
    return [(each, total) for each, total, count in zip(bucket, totals, counts.tolist(), strict=True) if count]


def sum_gradients(parameters: Iterable[Any], group: Group, *, average: bool = False) -> None:
    """Replaces each parameter's `grad` by its sum over the group, or with `average` by its mean.

    A gradient that is None counts as zeros, and stays None if it is so on every rank. A failure changes none of them.
    """
    with group._turn() as patience:
        listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        if strangers := [each for each in listed if not isinstance(each, torch.Tensor)]:
            raise invalid(f"parameters: expected torch.Tensors, got {type(strangers[0]).__name__}")
        divisor = group._size if average else 1
        buckets = _buckets([parameter for parameter in listed if parameter.requires_grad])
        totals = [pair for bucket in buckets for pair in _sum_bucket(group, bucket, divisor, patience)]
        for parameter, total in totals:
            parameter.grad = total


def allreduce_hook(group: Group, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Averages gradients as DistributedDataParallel does: `model.register_comm_hook(group, allreduce_hook)`."""
    gradients = bucket.buffer()
    if gradients.is_sparse:
        summing = dist.all_reduce(gradients / group._size, group=group._process_group, async_op=True)
        return summing.get_future().then(lambda ended: ended.value()[0])

    # DDP copies the result to the parameters' gradients. If they are views of the bucket, that is cheaper done here.
    first = bucket.parameters()[0].grad
    in_place = not gradients.is_cpu or (first is not None and first.data_ptr() == gradients.data_ptr())

    def average(patience: Patience) -> Any:
        fill = functools.partial(write_share, gradients, group._size)
        total = group._add_up(gradients.shape, gradients.dtype, fill, patience)
        return gradients.copy_(to_read(total)) if in_place else to_keep(total)

    # The backward pass goes on meanwhile, unless it is over or the gradients belong to this thread's stream.
    if gradients.is_cpu and not bucket.is_last():
        return group._in_background(average)
    outcome = torch.futures.Future(devices=None if gradients.is_cpu else [gradients.device])
    with group._turn() as patience:
        outcome.set_result(average(patience))
    return outcome
