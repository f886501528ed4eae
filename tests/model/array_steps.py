"""Steps on TensorArrays."""

import math

from model.choices import USUAL_DTYPES, Chooser, weight
from model.process import PATIENT_S
from model.reference import Array, Tensor
from random_ops import MAX_RANK

ARRAYS = [
    {"size": 4},
    {"size": 3, "aggregate": True},
    {"size": 4, "aggregate": True, "clear_after_reads": 2, "element_shape": (4, 6)},
    {"aggregate": True},
    {"aggregate": True, "clear_after_reads": 1, "identical_element_shapes": True},
    {"size": 2, "writers": 3},
    {"writers": 2, "clear_after_reads": 1},
    {"writers": 2, "keep_last": 3},
    {"keep_last": 3},
    {"clear_after_reads": 2, "element_shape": (4, 6)},
]


class ArraySteps(Chooser):
    @weight(20)
    def do_open_array(self, name=...):
        options = self.rng.choice(ARRAYS)
        dtypes = USUAL_DTYPES if options.keys() & {"aggregate", "writers"} else (*USUAL_DTYPES, "string")
        options = {**options, "dtype": self.rng.choice(dtypes), "ephemeral": self.chance(0.3)}
        self.open(name, Array(options, self.store.device), self.client.tensor_array)

    def index(self, array):
        if self.chance(0.1):
            return self.rng.randint(array.first - 1, array.size + 3)
        recent = range(max(array.first, array.size - 4), max(array.first + 1, array.size + array.grows))
        taking = [i for i in recent if not (slot := array.slots.get(i)) or (array.adds and not slot.reads)]
        return self.rng.choice(taking if taking and self.chance(0.8) else recent)

    def element(self, array, index, n_rows=None):
        """Mostly a value that fits the slot, and if possible one that a handle already has."""
        slots = filter(None, [array.slots.get(index), *array.slots.values()])
        known = [slot.parts[0][1] if slot.parts else slot.value for slot in slots]
        shape = next((value.shape for value in known if value is not None), array.element_shape)
        shape = self.shape(array.dtype) if shape is None else shape
        shape = shape if n_rows is None else (n_rows, *shape)
        if self.chance(0.05) or len(shape) > MAX_RANK or math.prod(shape) > max(self.shared.sizes):
            return self.any_tensor()
        fitting = [
            n for n in self.numbers(Tensor) if (self.held[n].dtype, self.held[n].array.shape) == (array.dtype, shape)
        ]
        if fitting and self.chance(0.6):
            return self.use(self.rng.choice(fitting), may_move=True)
        return self.give(self.fresh(array.dtype, shape))

    @weight(90)
    def do_write(self):
        if self.deferred is not None and not self.numbers(Array):
            return
        with self.wearing_out(Array) as (array, handle):
            indices = [self.index(array) for _ in range(self.rng.randint(1, 3))]
            rank = self.rng.randrange(array.writers or 1) if (array.writers > 0) != self.chance(0.02) else None
            self.note("at", indices, "rank", rank)
            if self.chance(0.75):
                tensor, x = self.element(array, indices[0])
                self.agree(
                    lambda: array.write(indices[0], tensor, rank), lambda: handle.write(indices[0], x, rank=rank)
                )
            elif self.chance(0.7):
                tensor, x = self.element(array, indices[0], len(indices))
                self.note("scattered")
                self.agree(lambda: array.scatter(indices, tensor, rank), lambda: handle.scatter(indices, x, rank=rank))
            else:
                lengths = [4] * (min(array.size, 6) or 3)
                tensor, x = self.give(self.fresh(array.dtype, (sum(lengths), self.rng.choice([6, 6, 600]))))
                self.note("split")
                self.agree(lambda: array.split(tensor, lengths, rank), lambda: handle.split(x, lengths, rank=rank))

    @weight(12)
    def do_append(self):
        with self.wearing_out(Array) as (array, handle):
            if (array.writers or not array.grows) and self.chance(0.8):
                self.do_open_array()
                return
            tensor, x = self.element(array, array.size)
            self.agree(lambda: array.append(tensor), lambda: handle.append(x))

    @weight(45)
    def do_read(self):
        with self.wearing_out(Array) as (array, handle):
            written = [index for index, slot in array.slots.items() if slot.writes]
            index, other = (
                self.rng.choice(written) if written and self.chance(0.8) else self.index(array) for _ in "ab"
            )
            writes = self.rng.choice([None, None, 1, 2])
            self.note("at", index, other, "writes", writes)
            self.unsettled = self.peer
            if self.chance(0.75):
                calls = (
                    lambda: array.read(index, writes),
                    lambda: handle.read(index, writes=writes, timeout=writes and self.timeout),
                )
            elif self.chance(0.7) or array.size - array.first > 6:
                self.note("gathered")
                calls = lambda: array.gather([index, other]), lambda: handle.gather([index, other])
            else:
                self.note("joined")
                calls = array.concat, handle.concat
            tensor, got = self.both(*calls)
            (self.hold if tensor.array.ndim <= MAX_RANK else self.check)(tensor, got)

    @weight(8)
    def do_wait_for_slot(self):
        """A read waits for the terms of a sum, which another client writes."""
        name, n_terms = self.name(), self.rng.randint(2, 3)
        tensor = self.fresh(self.rng.choice(USUAL_DTYPES))
        options = self.rng.choice([{"writers": n_terms}, {"aggregate": True}])
        options |= {"dtype": tensor.dtype, "clear_after_reads": self.rng.randint(1, 2), "ephemeral": False}
        array, handle = Array(options, self.store.device), self.client.tensor_array(**options)
        self.publish(name, array, handle)
        with self.client.pipeline():
            total = handle.read(0, writes=n_terms, timeout=PATIENT_S)
            with self.as_another_client():
                theirs = self.client.get(name)
                for rank in self.rng.sample(range(n_terms), n_terms) if array.writers else [None] * n_terms:
                    term, x = self.give(self.fresh(tensor.dtype, tensor.array.shape))
                    self.agree(lambda: array.write(0, term, rank), lambda: theirs.write(0, x, rank=rank))  # noqa: B023
        self.unsettled = self.peer
        self.hold(array.read(0, n_terms), total)

    @weight(5)
    def do_grad(self):
        (array, handle), source = self.use(self.pick(Array)), self.rng.choice("xy")
        if array.dtype != "string":
            self.hold(*self.both(lambda: array.grad(source), lambda: handle.grad(source)))
