"""A full daemon copies small slices out of the buffers that only they keep alive."""

import concurrent.futures

import numpy as np
import pytest

import tensord
from support import KIB, MIB, counted, fails, forked, pattern, same, wait_for_stats

BUDGET = ("--memory", "8M")
N_ROUNDS = 12  # Of 2 MiB each, which is three times the budget.


def table(seed):
    return pattern(2 * MIB, seed).reshape(32, -1)


def in_a_name(client, row, i):
    client.publish(f"row{i}", row)
    return lambda: client.get(f"row{i}")


def in_a_bundle(client, row, i):
    client.publish(f"row{i}", {"row": row})
    return lambda: client.get(f"row{i}")["row"]


def in_a_queue(client, row, _):
    client.queue("rows", capacity=N_ROUNDS).put(row)
    return client.get("rows").get


def in_a_slot(client, row, i):
    client.tensor_array("int32", name="rows").append(row)
    return lambda: client.get("rows").read(i)


def in_transit(_client, row, _):
    reference = tensord.dumps(row)
    return lambda: tensord.loads(reference)


@pytest.mark.parametrize(
    "keep", [lambda _, row, i: lambda: row, in_a_name, in_a_bundle, in_a_queue, in_a_slot, in_transit]
)
def test_rows_of_many_tables_fit_and_survive_a_crash(supervise, keep):
    service = supervise(*BUDGET)
    client = service.connect()
    getters = [keep(client, client.put(table(i))[i], i) for i in range(N_ROUNDS)]
    if keep.__name__ != "<lambda>":
        service.restart("kill")
    assert all(same(get(), table(i)[i]) for i, get in enumerate(getters))


@pytest.mark.parametrize("grow", ["put", "waiting put", "draft", "op", "sum"])
def test_every_way_to_need_room_compacts(start_daemon, grow):
    client = start_daemon(*BUDGET).connect()
    term = client.put(table(9)[:16])
    sums = client.tensor_array("int32", size=1, aggregate=True)
    sums.write(0, term)
    whole = pattern(7 * MIB - 64 * KIB).reshape(-1, 4 * KIB)
    pieces = client.raw_ops.Unpack(value=client.put(whole).move(), num=len(whole))[::100]
    if grow == "sum":
        sums.write(0, term)
        assert same(sums.read(0), 2 * table(9)[:16])
    elif grow == "op":
        assert same(term + term, 2 * table(9)[:16])
    elif grow == "draft":
        client.empty(6 * MIB, "uint8")
    else:
        client.put(table(1), timeout=30 if grow == "waiting put" else None)
    assert all(same(piece, row) for piece, row in zip(pieces, whole[::100], strict=True))


def test_an_op_may_compact_its_own_moved_input(start_daemon):
    client = start_daemon(*BUDGET).connect()
    whole = pattern(6 * MIB).reshape(6, -1)
    row = client.put(whole)[2]
    assert same(client.raw_ops.Tile(input=row.move(), multiples=[4]), np.tile(whole[2], 4))


def test_a_waiting_writer_goes_on_once_only_a_slice_is_left(start_daemon):
    daemon = start_daemon(*BUDGET)
    client, writer = daemon.connect(), daemon.connect()
    whole = client.put(pattern(7 * MIB))
    start = whole[:100]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        written = pool.submit(writer.put, table(1), timeout=30)
        wait_for_stats(client, waiters=1)
        whole.release()
        assert same(written.result(), table(1))
    assert same(start, pattern(400))


def test_strings_are_compacted(start_daemon):
    client = start_daemon(*BUDGET).connect()
    words = [np.array([b"%d %d " % (i, k) * 4000 for k in range(64)], object) for i in range(N_ROUNDS)]
    kept = [client.put(each)[i : i + 2] for i, each in enumerate(words)]
    assert [x.numpy().tolist() for x in kept] == [each[i : i + 2].tolist() for i, each in enumerate(words)]


@pytest.mark.parametrize("holder", ["view", "child's view", "most of it"])
def test_a_buffer_that_is_mapped_or_mostly_used_stays(start_daemon, holder):
    client = start_daemon(*BUDGET).connect()
    whole = pattern(6 * MIB).reshape(6, -1)
    part = client.put(whole)[: 4 if holder == "most of it" else 1]
    view = part.numpy()

    def check(pipe):
        pipe.recv()
        assert same(view, whole[:1])

    if holder == "child's view":
        with forked(check) as child:
            del view
            with fails("RESOURCE_EXHAUSTED"):
                client.put(pattern(4 * MIB, 1))
            child.send()
    else:
        view = view if holder == "view" else None
        with counted(client) as growth, fails("RESOURCE_EXHAUSTED"):
            client.put(pattern(4 * MIB, 1))
        assert growth["jobs_run"] == 0
    assert same(part, whole[: len(part)])


def test_ops_of_other_clients_read_slices_as_they_move(start_daemon):
    daemon = start_daemon("--memory", "16M", "--chunk-bytes", "4K")

    def work(seed):
        client, rows = daemon.connect(), []
        for i in range(N_ROUNDS):
            rows.append(client.put(table(seed + i), timeout=30)[i])
            total = client.raw_ops.AddN(inputs=rows * 20)
            assert same(total, 20 * sum(table(seed + k)[k] for k in range(i + 1)))

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [0, 20, 40]))
