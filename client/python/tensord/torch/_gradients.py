"""Gradients summed over a Group: after a backward pass, or during one by DistributedDataParallel."""

# DistributedDataParallel compares a hook's annotations with its own types, so here they must not be strings.

import functools
import zlib
from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist

from .._deadlines import Deadline
from .._error import invalid
from ._group import Group, to_keep, to_read, write_share

_BUCKET_BYTES = 25 << 20


def _dtype_of(parameter: torch.Tensor) -> torch.dtype:
    """The dtype of the gradient, which newer versions of PyTorch let differ from the parameter's."""
    return getattr(parameter, "grad_dtype", None) or parameter.dtype


def _fingerprint(parameters: list[torch.Tensor]) -> str:
    """Differs between ranks whose buckets would differ in their contents, though perhaps not in their size."""
    layout = [
        (_dtype_of(each), *each.shape, each.is_contiguous() or each.stride()) if each.requires_grad else None
        for each in parameters
    ]
    return f"{zlib.crc32(repr(layout).encode()):08x}"


def _check_group(group: object) -> None:
    if not isinstance(group, Group):
        raise invalid(f"group: expected a tensord.torch.Group, got {type(group).__name__}")


def _buckets(parameters: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Runs of one dtype and device. The daemon holds a bucket for each rank, and not all its gradients."""
    kinds: dict[tuple[torch.dtype, torch.device], list[torch.Tensor]] = {}
    for parameter in parameters:
        kinds.setdefault((_dtype_of(parameter), parameter.device), []).append(parameter)
    for (dtype, _), alike in kinds.items():
        bucket: list[torch.Tensor] = []
        size_bytes = 0
        for parameter in alike:
            own_bytes = parameter.numel() * dtype.itemsize
            if bucket and size_bytes + own_bytes > _BUCKET_BYTES:
                yield bucket
                bucket, size_bytes = [], 0
            bucket.append(parameter)
            size_bytes += own_bytes
        yield bucket


def _cut(flat: torch.Tensor, bucket: list[torch.Tensor]) -> list[torch.Tensor]:
    """A view for each parameter, with its strides as fused optimizers need, and one of the elements that are left."""
    *pieces, rest = flat.split([*(parameter.numel() for parameter in bucket), len(bucket)])
    return [
        piece.view(parameter.shape)
        if parameter.is_contiguous()
        else piece.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
        for piece, parameter in zip(pieces, bucket, strict=True)
    ] + [rest]


def _pack(bucket: list[torch.Tensor], divisor: int, flat: torch.Tensor, base: torch.Tensor | None) -> None:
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


def _sum_bucket(
    group: Group, what: str, bucket: list[torch.Tensor], divisor: int, deadline: Deadline
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    size = sum(parameter.numel() for parameter in bucket) + len(bucket)
    flat = group._add_up(what, (size,), _dtype_of(bucket[0]), functools.partial(_pack, bucket, divisor), deadline)
    *totals, counts = _cut(to_keep(flat).to(bucket[0].device), bucket)
    return [(each, total) for each, total, count in zip(bucket, totals, counts.tolist(), strict=True) if count]


def sum_gradients(parameters: Iterable[torch.Tensor], group: Group, *, average: bool = False) -> None:
    """Replaces each parameter's `grad` by its sum over the group, or with `average` by its mean.

    A gradient that is None counts as zeros, and stays None if it is so on every rank. A failure changes none of them.
    """
    _check_group(group)
    with group._turn() as deadline:
        listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        if strangers := [each for each in listed if not isinstance(each, torch.Tensor)]:
            raise invalid(f"parameters: expected torch.Tensors, got {type(strangers[0]).__name__}")
        trained = [parameter for parameter in listed if parameter.requires_grad]
        if not trained:
            found = f"{len(listed)} that do not" if listed else "none; an iterator over them can be used only once"
            raise invalid(f"parameters: expected some that require gradients, got {found}")
        divisor = group._size if average else 1
        what = (
            f"sum_gradients(average={bool(average)}) for {len(trained)} parameters "
            f"(hash of their order, shapes and dtypes: {_fingerprint(listed)}), in a bucket"
        )
        totals = [pair for each in _buckets(trained) for pair in _sum_bucket(group, what, each, divisor, deadline)]
        for parameter, total in totals:
            parameter.grad = total


def allreduce_hook(group: Group, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Averages gradients as DistributedDataParallel does: `model.register_comm_hook(group, allreduce_hook)`."""
    _check_group(group)
    gradients, what = bucket.buffer(), f"DDP's bucket {bucket.index()}"
    if gradients.is_sparse:
        summing = dist.all_reduce(gradients / group._size, group=group._process_group, async_op=True)
        return summing.get_future().then(lambda ended: ended.value()[0])

    # DDP copies the result to the parameters' gradients. If they are views of the bucket, that is cheaper done here.
    first = bucket.parameters()[0].grad
    in_place = not gradients.is_cpu or (first is not None and first.data_ptr() == gradients.data_ptr())

    def average(deadline: Deadline) -> torch.Tensor:
        fill = functools.partial(write_share, gradients, group._size)
        total = group._add_up(what, gradients.shape, gradients.dtype, fill, deadline)
        return gradients.copy_(to_read(total)) if in_place else to_keep(total)

    # The backward pass goes on meanwhile, unless it is over or the gradients belong to this thread's stream.
    if gradients.is_cpu and not bucket.is_last():
        return group._in_background(average)
    outcome = torch.futures.Future(devices=None if gradients.is_cpu else [gradients.device])
    with group._turn() as deadline:
        outcome.set_result(average(deadline))
    return outcome
