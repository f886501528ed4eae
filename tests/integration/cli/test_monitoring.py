"""`stats`, `clients`, and `top` without a terminal."""

import json
import os

import numpy as np
import pytest

import tensord
from gpu.rig import Emulator
from support import MIB, fails, need_module, pattern, wait_for_stats, wait_until

WILD_LABEL = 'a"b\\c\nd\x1b[2J} 1é'


def mebibytes(holder):
    return {key.removesuffix("_bytes"): value / MIB for key, value in holder.items() if "_bytes" in key and value}


def holdings(ctl, label):
    (client,) = [client for client in ctl.json("clients")["clients"] if client["label"] == label]
    return mebibytes(client)


def other_holdings(ctl, kind):
    return mebibytes(ctl.json("clients")["other_holders"][kind])


def test_stats_shows_counters_and_every_device(ctl):
    ctl("put", "x", json.dumps([0] * 1024))
    stats, text = ctl.json("stats"), ctl("stats")
    assert stats["names"] == 1 and stats["bytes_in_use"] >= 8192 and "buffers_forwarded" in stats
    assert ["names", "1"] in [line.split() for line in text.splitlines()]
    assert ctl("stats", "names") == "1\n" and ctl.json("stats", "names") == {"names": 1}
    assert {device["name"].split(":")[0] for device in stats["devices"]} == {"cpu", "gpu", "opencl"}
    for device in stats["devices"]:
        assert device["description"]
        assert f"\n{device['name']}: {'' if device['available'] else 'unavailable: '}{device['description']}\n" in text


def test_each_op_has_its_calls_failures_and_latencies(ctl):
    client = ctl.daemon.connect()
    for _ in range(30):
        client.raw_ops.ZerosLike(x=[1])
    with fails("DEADLINE_EXCEEDED"):
        client.get("absent", timeout=0.05)
    ops = {op["name"]: op for op in ctl.json("stats")["ops"]}
    zeros, get = ops["ZerosLike"], ops["Get"]
    assert (zeros["calls"], zeros["failures"], get["calls"], get["failures"]) == (30, 0, 1, 1) and "Tile" not in ops
    assert 0 < zeros["p50_ns"] <= zeros["p99_ns"] == zeros["max_ns"] < zeros["total_ns"]
    assert get["p50_ns"] == get["max_ns"] == get["total_ns"] > 25e6
    assert ["ZerosLike", "30", "0"] in [line.split()[:3] for line in ctl("stats").splitlines()]


def test_prometheus_text_is_what_its_own_parser_reads(ctl):
    parser = need_module("prometheus_client.parser")
    clients = [ctl.daemon.connect(label=WILD_LABEL) for _ in range(2)]
    kept = [client.put(pattern(MIB)) for client in clients]
    clients[0].publish("x", kept[0])
    with fails("DEADLINE_EXCEEDED"):
        clients[0].get("absent", timeout=0.01)
    text = ctl("stats", "--prometheus")
    assert all(line.isprintable() for line in text.split("\n"))
    families = list(parser.text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    assert all(family.documentation and family.type in ("gauge", "counter", "histogram") for family in families)
    series = [((s.name, *sorted(s.labels.items())), s.value) for family in families for s in family.samples]
    values = dict(series)
    assert len(values) == len(series)

    assert values[("tensord_in_use_bytes",)] == values["tensord_device_in_use_bytes", ("device", "cpu")] == 2 * MIB
    assert values[("tensord_buffers_allocated_total",)] == ctl.json("stats")["buffers_allocated"]
    label = "label", 'a"b\\\\c\\x0ad\\x1b[2J} 1é'
    assert (values["tensord_client_held_bytes", label], values["tensord_client_unnamed_bytes", label]) == (2 * MIB, MIB)
    assert values["tensord_op_failures_total", ("op", "Get")] == 1
    took = values["tensord_op_duration_seconds_sum", ("op", "Get")]
    buckets = {float(key[1][1]): n for key, n in series if key[0].endswith("_bucket") and key[2] == ("op", "Get")}
    assert buckets == {bound: took <= bound for bound in [*(2**i / 1e6 for i in range(25)), float("inf")]}


def test_clients_follows_a_tensor_from_draft_to_the_view_of_a_closed_client(ctl):
    writer, reader = ctl.daemon.connect(label="writer"), ctl.daemon.connect(label="reader")
    draft = writer.empty((MIB,), "uint8")
    assert holdings(ctl, "writer") == {"held": 1, "unnamed": 1, "draft": 1}
    tensor = draft.commit()
    assert holdings(ctl, "writer") == {"held": 1, "unnamed": 1, "handle": 1}
    writer.publish("x", tensor)
    handle = reader.get("x")
    view = handle.numpy()
    assert holdings(ctl, "writer") == {"held": 1, "handle": 1} and holdings(ctl, "reader") == {"held": 1, "view": 1}
    assert other_holdings(ctl, "names") == {"held": 1}

    ctl("rm", "x")
    assert holdings(ctl, "writer") == {"held": 1, "unnamed": 1, "handle": 1}
    tensor.release()
    handle.release()
    writer.stats(), reader.stats()
    assert holdings(ctl, "writer") == {} and holdings(ctl, "reader") == {"held": 1, "unnamed": 1, "view": 1}
    first = ctl.json("clients")["clients"][0]
    with open("/proc/self/comm") as program:
        assert (first["pid"], first["uid"], first["program"]) == (os.getpid(), os.geteuid(), program.read().strip())
    assert ctl("clients").splitlines()[1].split()[3:10] == ["reader", *["1", "MiB"] * 3]

    reader.close()
    wait_until(lambda: other_holdings(ctl, "leases") == {"held": 1, "unnamed": 1})
    assert "(closed or forked)  1 MiB" in ctl("clients")
    del view
    wait_until(lambda: other_holdings(ctl, "leases") == {})


def test_clients_counts_containers_pickles_and_shared_buffers_once(ctl):
    client = ctl.daemon.connect(label="owner")
    x, queue = client.put(pattern(2 * MIB)), client.queue("q")
    halves = client.raw_ops.Split(value=x, axis=0, num_split=2)
    queue.put({"a": pattern(MIB)})
    in_transit = tensord.dumps(client.put(pattern(4 * MIB)))
    client.stats()
    assert halves and in_transit and holdings(ctl, "owner") == {"held": 3, "unnamed": 2, "handle": 3}
    assert other_holdings(ctl, "names") == {"held": 1} and other_holdings(ctl, "tickets") == {"held": 4, "unnamed": 4}


def test_clients_lists_a_crowd_with_any_labels(ctl):
    labels = [WILD_LABEL, "é" * 500, *(f"worker {i}" for i in range(140))]
    for label in labels:
        ctl.daemon.connect(label=label)
    listed = {client["label"] for client in ctl.json("clients")["clients"]}
    assert listed == {WILD_LABEL, "é" * 63, *labels[2:], "tensorctl clients"}
    assert all(line.isprintable() for line in (ctl("clients") + ctl("top", "-n", "1")).split("\n"))


def test_gpu_memory_is_counted_and_then_lost_in_a_restart(ctl, supervise):
    service = supervise(env={**Emulator(ctl.folder).env(), "OCL_ICD_VENDORS": "none"})
    ctl.environment["TENSORD_SOCKET"] = service.address
    client = service.connect(label="trainer")
    kept = [client.put(pattern(2 * MIB), device="gpu:0"), client.put(pattern(MIB))]
    client.publish("host", kept[1])
    assert ctl.json("put", "x", "@host", "--device", "gpu:0")["device"] == "gpu:0"
    assert holdings(ctl, "trainer") == {"held": 3, "unnamed": 2, "handle": 3, "gpu": 2}
    ctl.script("queue create z\nqueue put z @x\nqueue put z 5")
    assert other_holdings(ctl, "names")["gpu"] == 1
    assert "\ngpu:0 " in ctl("top", "-n", "1")

    service.restart("kill")
    assert other_holdings(ctl, "absent") == {"held": 1}
    assert [entry["kind"] for entry in ctl.entries()] == ["tensor", "lost", "queue"]
    assert ctl("ls").splitlines()[2].split()[:4] == ["x", "lost", "-", "-"]
    assert ctl("info", "x").startswith("x: lost") and ctl.json("info", "x")["kind"] == "lost"
    assert ctl.json("get", "x", status=1)["error"]["code"] == "DATA_LOSS"
    assert ctl.json("queue", "get", "z", status=1)["error"]["code"] == "DATA_LOSS" and ctl("queue", "get", "z") == "5\n"
    assert ctl.json("rm", "x") == {"deleted": 1}


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_top_prints_one_update_after_another_into_a_pipe(ctl, flags):
    waiter = ctl.start("get", "x", "--timeout", "inf")
    wait_for_stats(ctl.daemon.connect(), waiters=1)
    text = ctl("top", "--count", "3", "--interval", "1ms", *flags)
    assert text.count("tensorctl get") == 3 and "\x1b" not in text
    for update in map(json.loads, text.splitlines() if flags else []):
        assert update["waiters"] == sum(client["waiters"] for client in update["clients"]) == 1
    ctl("put", "x", "1")
    waiter.communicate()


def test_references_in_transit_are_listed_and_dropped(ctl):
    client = ctl.daemon.connect()
    client.publish("named", 1)
    references = [tensord.dumps(client.put(np.zeros(size, np.uint8))) for size in (1000, 2000, 3000)]
    wait_for_stats(client, handles=0)
    entries = ctl.json("ls", "--transit", "--sort", "size")["entries"]
    assert [entry["size_bytes"] for entry in entries] == [3000, 2000, 1000]
    ctl("rm", "--transit", entries[0]["name"])
    assert "no reference in transit" in ctl.fails("rm", "--transit", entries[0]["name"], status=3)
    with pytest.raises(tensord.Error, match="has gone"):
        tensord.loads(references[2])
    assert tensord.loads(references[1]).shape == (2000,)
    assert ctl.json("rm", "--transit", ctl("ls", "--transit", "-q").strip()) == {"deleted": 1}
    assert not ctl.json("ls", "--transit")["entries"] and client.list() == ["named"]
