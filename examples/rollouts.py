"""Actors write episodes into TensorArrays, and a learner samples batches from the latest of them.

The learner does Q-learning on a grid, and publishes its table after each round for the actors to follow. It must end
with the very table that one process learns without tensord.
"""

import multiprocessing
import sys
from typing import Any

import numpy as np
import numpy.typing as npt

import tensord

Array = npt.NDArray[Any]

ACTORS, ROUNDS, STEPS = 4, 60, 64
KEPT, BATCH = 64, 16  # In episodes.
TIMEOUT = 60
SIDE = 5
MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
UNTRAINED = np.zeros((SIDE * SIDE, len(MOVES)), np.float32)
FIELDS = {"states": "int32", "actions": "uint8", "rewards": "float32"}


def play(table: Array, episode: int) -> dict[str, Array]:
    """Walks from one corner, with a reward for each step that ends in the opposite one."""
    rng = np.random.default_rng(episode)
    states, actions = np.zeros(STEPS + 1, np.int32), np.zeros(STEPS, np.uint8)
    for step in range(STEPS):
        values = table[states[step]]
        actions[step] = values.argmax() if values.any() and rng.random() > 0.1 else rng.integers(len(MOVES))
        row, column = np.clip(divmod(states[step], SIDE) + MOVES[actions[step]], 0, SIDE - 1)
        states[step + 1] = row * SIDE + column
    return {"states": states, "actions": actions, "rewards": (states[1:] == SIDE * SIDE - 1).astype(np.float32)}


def learn(table: Array, states: Array, actions: Array, rewards: Array) -> Array:
    table = table.copy()
    table[states[:, :-1], actions] = rewards + 0.9 * table[states[:, 1:]].max(axis=-1)
    return table


def sample(episodes: range) -> Array:
    return np.random.default_rng(episodes.stop).integers(episodes.start, episodes.stop, BATCH)


def actor(address: str, rank: int) -> None:
    with tensord.connect(address, label=f"actor {rank}") as client:
        replay = {field: client.get(f"replay/{field}") for field in FIELDS}
        version = 0
        for episode in range(rank, ROUNDS * ACTORS, ACTORS):
            table = client.get("table", newer_than=version, timeout=TIMEOUT)
            version = table.version
            # An episode's number is its slot in every array, which keeps the fields together.
            for field, values in play(table.numpy(), episode).items():
                replay[field].write(episode, values)


def learner(client: tensord.Client) -> Array:
    replay = {
        field: client.tensor_array(dtype, name=f"replay/{field}", keep_last=KEPT) for field, dtype in FIELDS.items()
    }
    for rank in range(ACTORS):
        multiprocessing.Process(target=actor, args=(client.address, rank), daemon=True).start()

    table = UNTRAINED
    for first in range(0, ROUNDS * ACTORS, ACTORS):
        client.publish("table", table)
        # Rewards are written last, so this waits for the whole of the round's episodes.
        rewards = [replay["rewards"].read(first + rank, timeout=TIMEOUT) for rank in range(ACTORS)]
        if first // ACTORS in (0, ROUNDS // 2, ROUNDS - 1):
            print(f"round {first // ACTORS + 1:2}: an episode earns {np.sum(rewards) / ACTORS:4.1f}")
        chosen = sample(replay["rewards"].indices())
        table = learn(table, **{field: array.gather(chosen).numpy() for field, array in replay.items()})
    return table


def without_tensord() -> Array:
    table = UNTRAINED
    episodes: list[dict[str, Array]] = []
    for first in range(0, ROUNDS * ACTORS, ACTORS):
        episodes += [play(table, first + rank) for rank in range(ACTORS)]
        chosen = sample(range(len(episodes))[-KEPT:])
        table = learn(table, **{field: np.stack([episodes[i][field] for i in chosen]) for field in FIELDS})
    return table


def main() -> None:
    with tensord.spawn(memory="64M") as client:
        table = learner(client)
    if not table.any() or not np.array_equal(table, without_tensord()):
        sys.exit("the table differs from the one that a single process learns")
    print(f"{ACTORS} actors played {ROUNDS * ACTORS} episodes. The table is the same as without tensord.")


if __name__ == "__main__":
    main()
