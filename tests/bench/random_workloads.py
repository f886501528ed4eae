"""Draws the sweep's workloads: random ops, dtypes, shapes of rank 2 to 4, and axes.

The size is that of the larger side, inputs or outputs. No axis of an input that is cut or transposed has size 1, and
none is cut along its outer axis, so tensord never answers with a view.
"""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import ml_dtypes  # noqa: F401 (It gives NumPy the name bfloat16.)
import numpy as np
from workloads import Shape, Workload

DTYPES = ["float32", "float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8"]
MOST_CHANNELS = 16

Draw = tuple[list[Shape], tuple[Any, ...]]  # The inputs' shapes, and the arguments.


def draw_shape(random: Random, rank: int, count: float) -> Shape:
    """About `count` elements. An axis is a few channels or a random share of the rest, and often a power of two."""
    sizes = []
    for n_left in range(rank, 1, -1):
        is_channels, is_round, share = random.random() < 0.3, random.random() < 0.4, random.uniform(0.4, 1.6)
        channels = random.randint(2, MOST_CHANNELS)
        size = max(2, min(channels if is_channels else count ** (share / n_left), count / 2 ** (n_left - 1)))
        sizes.append(2 ** int(math.log2(size)) if is_round and not is_channels else round(size))
        count /= sizes[-1]
    sizes.append(max(2, round(count)))
    random.shuffle(sizes)
    return tuple(sizes)


def times(shape: Shape, multiples: Sequence[int]) -> Shape:
    return tuple(size * multiple for size, multiple in zip(shape, multiples, strict=True))


def some_axes(random: Random, rank: int, most: int) -> Shape:
    """One axis, two times out of three."""
    return tuple(sorted(random.sample(range(rank), 1 if random.random() < 2 / 3 else random.randint(1, most))))


def draw_multiples(random: Random, rank: int) -> Shape:
    axes = some_axes(random, rank, rank)
    return tuple(random.randint(2, 8 if len(axes) < 3 else 3) if axis in axes else 1 for axis in range(rank))


def split(random: Random, rank: int, count: float) -> Draw:
    n, axis = random.randint(2, 8), random.randrange(1, rank)
    return [times(draw_shape(random, rank, count / n), [n if i == axis else 1 for i in range(rank)])], (n, axis)


def unpack(random: Random, rank: int, count: float) -> Draw:
    n, axis = random.randint(2, MOST_CHANNELS), random.randrange(1, rank)
    part = draw_shape(random, rank - 1, count / n)
    return [(*part[:axis], n, *part[axis:])], (n, axis)


def tile(random: Random, rank: int, count: float) -> Draw:
    multiples = draw_multiples(random, rank)
    return [draw_shape(random, rank, count / math.prod(multiples))], (multiples,)


def tile_grad(random: Random, rank: int, count: float) -> Draw:
    [shape], (multiples,) = tile(random, rank, count)
    tiles = tuple(size for pair in zip(multiples, shape, strict=True) for size in pair)
    return [times(shape, multiples)], (multiples, tiles)


def total(random: Random, rank: int, count: float) -> Draw:
    axes = some_axes(random, rank, rank - 1)
    return [draw_shape(random, rank, count)], (axes,)


def transpose(random: Random, rank: int, count: float) -> Draw:
    perm = list(range(rank))
    while perm == sorted(perm):
        random.shuffle(perm)
    return [draw_shape(random, rank, count)], (tuple(perm),)


def concat(random: Random, rank: int, count: float) -> Draw:
    n, axis = random.randint(2, 8), random.randrange(rank)
    return [draw_shape(random, rank, count / n)] * n, (axis,)


def pack(random: Random, rank: int, count: float) -> Draw:
    n, axis = random.randint(2, MOST_CHANNELS), random.randrange(rank)
    return [draw_shape(random, rank - 1, count / n)] * n, (axis,)


def add_n(random: Random, rank: int, count: float) -> Draw:
    n = random.randint(2, 8)
    return [draw_shape(random, rank, count / n)] * n, ()


def add(random: Random, rank: int, count: float) -> Draw:
    """The second input is broadcast."""
    axes = some_axes(random, rank, rank - 1)
    shape = draw_shape(random, rank, count)
    return [shape, tuple(1 if axis in axes else size for axis, size in enumerate(shape))], ()


# Each op's method in a Library, and how its workloads are drawn.
OPS: dict[str, tuple[str, Callable[[Random, int, float], Draw]]] = {
    "Split": ("split", split),
    "Unpack": ("unpack", unpack),
    "Tile": ("tile", tile),
    "TileGrad": ("tile_grad", tile_grad),
    "Sum": ("sum", total),
    "Transpose": ("transpose", transpose),
    "Concat": ("concat", concat),
    "Pack": ("pack", pack),
    "AddN": ("add_n", add_n),
    "Add": ("add", add),
}


def op_of(workload: Workload) -> str:
    return workload.name.split()[0]


def draw(seed: int, n_bytes: int, n_cases: int, ops: Sequence[str] = tuple(OPS)) -> list[Workload]:
    """The ops take turns. A case has the same dtype, rank and arguments at every size."""
    workloads = []
    for case in range(n_cases):
        op = ops[case % len(ops)]
        method, draw_op = OPS[op]
        random = Random(f"{seed} {op} {case // len(ops)}")
        dtype = random.choice(DTYPES)
        shapes, arguments = draw_op(random, random.randint(2, 4), n_bytes / np.dtype(dtype).itemsize)
        inputs = (
            f"{len(shapes)} of {list(shapes[0])}"
            if shapes[1:2] == shapes[:1]
            else ", ".join(str(list(shape)) for shape in shapes)
        )
        shown = arguments[:1] if op == "TileGrad" else arguments
        name = ", ".join([f"{op} {dtype} {inputs}", *map(str, shown)])
        workloads.append(Workload(name, method, shapes, arguments, dtype))
    return workloads
