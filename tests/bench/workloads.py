"""What is timed. The largest side of each workload is about 32 MiB."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class Workload(NamedTuple):
    name: str
    method: str  # Of a Library, which is called with the inputs and then the arguments.
    shapes: list[Shape]
    arguments: tuple[Any, ...] = ()
    dtype: str = "float32"

    def inputs(self) -> list[Array]:
        """Integers from -15 to 15, whose sums are exact in any order. They are the same in every process."""
        generator, values = np.random.default_rng(0), np.arange(-15, 16, 2).astype(self.dtype)
        return [
            values[np.frombuffer(generator.bytes(math.prod(shape)), np.uint8) % len(values)].reshape(shape)
            for shape in self.shapes
        ]


ROWS, COLUMNS = 2048, 4096
COUNT = ROWS * COLUMNS

WORKLOADS = [
    Workload("Split, inner axis, 4 ways", "split", [(ROWS, COLUMNS)], (4, 1)),
    Workload("Unpack, last axis, 3 channels", "unpack", [(56, 224, 224, 3)], (3, 3)),
    Workload("Unpack, last axis, 4 channels", "unpack", [(ROWS, COLUMNS // 4, 4)], (4, 2)),
    Workload("Tile, outer axis, 8 times", "tile", [(ROWS // 8, COLUMNS)], ((8, 1),)),
    Workload("Tile, inner axis, 8 times", "tile", [(ROWS, COLUMNS // 8)], ((1, 8),)),
    Workload("Tile, 1 column to 4", "tile", [(COUNT // 4, 1)], ((1, 4),)),
    Workload("TileGrad, 2 by 4", "tile_grad", [(ROWS, COLUMNS)], ((2, 4), (2, ROWS // 2, 4, COLUMNS // 4))),
    Workload("AddN, 4 inputs", "add_n", [(COUNT,)] * 4),
    Workload("Sum, inner axis", "sum", [(ROWS, COLUMNS)], (1,)),
    Workload("Sum, outer axis", "sum", [(ROWS, COLUMNS)], (0,)),
    Workload("Concat, inner axis, 4 inputs", "concat", [(ROWS, COLUMNS // 4)] * 4, (1,)),
    Workload("Transpose, 2-D", "transpose", [(ROWS, COLUMNS)], ((1, 0),)),
    Workload("Transpose, 2-D, odd sizes", "transpose", [(ROWS - 5, COLUMNS + 7)], ((1, 0),)),
    Workload("NHWC to NCHW, 3 channels", "transpose", [(56, 224, 224, 3)], ((0, 3, 1, 2),)),
    Workload("NHWC to NCHW, 64 channels", "transpose", [(42, 56, 56, 64)], ((0, 3, 1, 2),)),
    Workload("Copy", "copy", [(COUNT,)]),
    Workload("Cast, float32 to bfloat16", "to_bfloat16", [(COUNT,)]),
    Workload("Add, float16", "add", [(2 * COUNT,)] * 2, dtype="float16"),
]
