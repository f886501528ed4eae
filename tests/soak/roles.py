"""What the clients of a soak do. Each is a round that may be cut short at any instruction, and then begun again.

A ledger in shared memory outlives the clients. It has what was begun, before a request is sent, and what was
acknowledged, after its reply. So any client can tell what the daemon must have, and what it may.
"""

import collections
import contextlib
import mmap
import os
import random

import numpy as np

import tensord
from support import KIB, pattern, same

N_PUBLISHERS, N_READERS, N_RANKS, N_ADDERS, N_QUEUES = 8, 7, 4, 4, 4
N_NAMES = 8 * N_PUBLISHERS
N_TERMS = 6  # In an adder's sum.
SIZES = [64, 64, 2 * KIB, 2 * KIB, 40 * KIB, 40 * KIB, 96 * KIB, 96 * KIB, 160 * KIB, 24 * KIB, 600 * KIB]
RAMP = pattern(max(SIZES))
WAIT_S = 0.5


class Ledger:
    """`ledger.field[i]` is one word, so a client that is killed has written it whole or not at all."""

    FIELDS = (
        "rounds is_hurried name_begun name_acknowledged rank_begun rank_acknowledged checked sum "
        "put_begun put_acknowledged put_doubts received gets_cut_short repeats"
    )

    def __init__(self):
        for field in self.FIELDS.split():
            setattr(self, field, memoryview(mmap.mmap(-1, 8 * N_NAMES)).cast("q"))


def item(owner, number):
    """Its size depends on the number alone."""
    return RAMP[: SIZES[number % len(SIZES)] // 4] + np.int32((owner * 1000003 + number * 7919) % 2**30)


def bundle_of(owner, number):
    return {"number": np.int64(number), "a": item(owner, number), "b": item(owner, number + 3)}


def number_in(bundle, owner):
    number = int(bundle["number"])
    assert bundle.metadata == {"of": f"{owner} {number}"}, (owner, number, bundle.metadata)
    assert all(same(bundle[key], array) for key, array in bundle_of(owner, number).items()), (owner, number)
    return number


@contextlib.contextmanager
def allowing(code):
    try:
        yield
    except tensord.Error as error:
        if error.code != code:
            raise


def prepare(client):
    for key in range(N_NAMES):
        client.publish(f"model/{key}", bundle_of(key, 0), metadata={"of": f"{key} 0"})
    client.tensor_array("int32", name="ranked", writers=N_RANKS, keep_last=8)
    for i in range(N_ADDERS):
        client.tensor_array("int32", name=f"sums/{i}", aggregate=True, keep_last=3)
    for i in range(N_QUEUES):
        client.queue(f"queue/{i}", 6)


class Role:
    """A handle to a named value must work for as long as its process lives, so these are got once."""

    name = None

    def __init__(self, client, ledger, i):
        self.client, self.ledger, self.i = client, ledger, i
        self.target = self.name and client.get(self.name.format(i))

    def get_model(self, key, **options):
        least = self.ledger.name_acknowledged[key]
        bundle = self.client.get(f"model/{key}", **options)
        number = number_in(bundle, key)
        assert least <= number <= self.ledger.name_begun[key], f"model/{key} is at {number}, and had been at {least}"
        return bundle, number

    def audit(self):
        """Checks the rest, once every client has gone."""


class Publisher(Role):
    """Some of its names are replaced all the time, and some last through many restarts."""

    def round(self):
        (key,) = random.choices(range(self.i, N_NAMES, N_PUBLISHERS), [4.0**-i for i in range(N_NAMES // N_PUBLISHERS)])
        old, number = self.get_model(key)
        self.ledger.name_acknowledged[key], self.ledger.name_begun[key] = number, number + 1
        with allowing("ABORTED"):  # A killed publisher's last request may have come late.
            new, metadata = bundle_of(key, number + 1), {"of": f"{key} {number + 1}"}
            self.client.publish(f"model/{key}", new, metadata=metadata, if_version=old.version)
            self.ledger.name_acknowledged[key] = number + 1

    def audit(self):
        for key in range(self.i, N_NAMES, N_PUBLISHERS):
            self.get_model(key)


class Reader(Role):
    """Keeps handles and views while names are replaced and daemons die, and leaves behind all that can be left."""

    def __init__(self, *args):
        super().__init__(*args)
        self.handles, self.views, self.litter = (collections.deque() for _ in range(3))

    def round(self):
        key = random.randrange(2 * N_PUBLISHERS if random.random() < 0.8 else N_NAMES)
        bundle, number = self.get_model(key)
        x, expected = bundle["a"], item(key, number)
        self.handles.append((x, expected))
        self.views.append((x.numpy(), expected))
        with allowing("DATA_LOSS"):  # These have no name.
            with self.client.pipeline():
                twice = self.client.raw_ops.AddV2(x=self.client.raw_ops.Snapshot(input=x).move(), y=x)
            self.views.append((twice.numpy(), expected + expected))
        self.litter.append(self.make_litter(x, expected))
        for kept, most in (self.handles, 10), (self.views, 40):
            while len(kept) > most:
                assert same(*kept.popleft())
        if len(self.litter) > 4:
            self.litter.popleft()

    def make_litter(self, x, array):
        name = f"litter/{os.getpid()}/{random.getrandbits(32)}"
        match random.randrange(8):
            case 0:
                return self.client.publish(name, array, ttl=1)
            case 1:
                return tensord.dumps(x)
            case 2:
                return self.client.empty(array.shape, array.dtype)
            case 3:
                queue = self.client.queue(name, ephemeral=True)
                queue.put(x)
                return queue


class Rank(Role):
    """Writes its term of each slot exactly once, since a repeat is refused."""

    name = "ranked"

    def round(self):
        slot = self.ledger.rank_acknowledged[self.i]
        if slot < self.ledger.checked[0] + 4:
            is_repeat, self.ledger.rank_begun[self.i] = self.ledger.rank_begun[self.i] > slot, slot + 1
            with allowing("ALREADY_EXISTS" if is_repeat else None):
                self.target.write(slot, item(self.i, slot), rank=self.i)
            self.ledger.rank_acknowledged[self.i] = slot + 1


class RankChecker(Role):
    name = "ranked"

    def round(self):
        slot = self.ledger.checked[0]
        total = self.target.read(slot, timeout=None if self.is_complete() else WAIT_S)
        assert same(total, sum(item(i, slot) for i in range(N_RANKS))), f"slot {slot} has a wrong sum"
        self.ledger.checked[0] = slot + 1

    def is_complete(self):
        return min(self.ledger.rank_acknowledged[:N_RANKS]) > self.ledger.checked[0]

    def audit(self):
        while self.is_complete():
            self.round()


class Adder(Role):
    """Adds one term to a slot again and again. An add that was cut short must count whole or not at all."""

    name = "sums/{}"
    SLOT, BEGUN, ACKNOWLEDGED = 1 << 32, 1 << 16, 1

    def state(self):
        slot, counts = divmod(self.ledger.sum[self.i], self.SLOT)
        return slot, *divmod(counts, self.BEGUN)

    def round(self):
        slot, _, n_acknowledged = self.state()
        if n_acknowledged == N_TERMS:
            self.audit()
            self.ledger.sum[self.i] = (slot + 1) * self.SLOT
            return
        self.ledger.sum[self.i] += self.BEGUN
        try:
            self.target.write(slot, item(self.i, slot))
        except tensord.Error as error:
            if not error.outcome_unknown:
                self.ledger.sum[self.i] -= self.BEGUN
            raise
        self.ledger.sum[self.i] += self.ACKNOWLEDGED

    def audit(self):
        slot, most, least = self.state()
        if least:
            total, term = self.target.read(slot).numpy(), item(self.i, slot)
            assert any(same(total, n * term) for n in range(least, most + 1)), f"sums/{self.i} is wrong at {slot}"


class Producer(Role):
    """Puts an item again if it cannot tell that the last try took effect."""

    name = "queue/{}"

    def round(self):
        number = self.ledger.put_acknowledged[self.i] + 1
        self.ledger.put_doubts[self.i] += self.ledger.put_begun[self.i] == number
        self.ledger.put_begun[self.i] = number
        try:
            self.target.put(bundle_of(self.i, number), metadata={"of": f"{self.i} {number}"}, timeout=WAIT_S)
        except tensord.Error as error:
            if not error.outcome_unknown:
                self.ledger.put_begun[self.i] = number - 1
            raise
        self.ledger.put_acknowledged[self.i] = number


class Consumer(Role):
    """No item may be skipped, except the one that a consumer had in its hands when it was killed."""

    name = "queue/{}"

    def round(self):
        ledger, i = self.ledger, self.i
        ledger.gets_cut_short[i] += 1
        try:
            got = self.target.get(timeout=WAIT_S)
        except tensord.Error:
            ledger.gets_cut_short[i] -= 1
            raise
        number, last = number_in(got, i), ledger.received[i]
        assert number <= last + ledger.gets_cut_short[i], f"queue/{i} went from {last} to {number}"
        ledger.repeats[i] += number <= last
        ledger.received[i] = max(number, last)
        ledger.gets_cut_short[i] = 0 if number > last else ledger.gets_cut_short[i] - 1

    def audit(self):
        while len(self.target):
            self.round()
        ledger, i = self.ledger, self.i
        assert ledger.received[i] + ledger.gets_cut_short[i] >= ledger.put_acknowledged[i], f"queue/{i} lost its end"


CAST = [
    (role, i)
    for role, n in {
        Publisher: N_PUBLISHERS,
        Reader: N_READERS,
        Rank: N_RANKS,
        RankChecker: 1,
        Adder: N_ADDERS,
        Producer: N_QUEUES,
        Consumer: N_QUEUES,
    }.items()
    for i in range(n)
]
