"""Tensors to and from PyTorch. test_frameworks.py runs these."""

import asyncio
import contextlib
import io
import operator

import ml_dtypes
import numpy as np
import pytest
import torch

import tensord
from support import MIB, counted, fails, forked, pattern, same, wait_for_stats

VALUES = pattern(MIB).reshape(64, -1)
DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128
    bfloat16 float8_e4m3fn float8_e5m2"""
WAYS = {"torch": tensord.Tensor.torch, "copy": lambda x: x.torch(copy=True), "from_dlpack": torch.from_dlpack}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # As PyTorch's about memory that is not writable.
torch.set_num_threads(1)  # Its pool does not survive a fork.


@pytest.fixture(params=WAYS)
def to_torch(request):
    return WAYS[request.param]


def test_every_dtype_goes_in_and_comes_out(client, to_torch):
    for name in DTYPES.split():
        for shape in (), (2, 0), (2, 3), (300, 200):
            original = torch.arange(np.prod(shape)).remainder(7).reshape(shape).to(getattr(torch, name))
            x = client.put(original)
            assert (x.dtype, x.shape) == (name, shape)
            assert x.numpy().tolist() == original.tolist()
            back = to_torch(x)
            assert (back.dtype, back.shape, back.tolist()) == (original.dtype, shape, original.tolist())


def test_every_bfloat16_keeps_its_bits(client, to_torch):
    bits = np.arange(-(2**15), 2**15, dtype=np.int16)
    x = client.put(torch.from_numpy(bits).view(torch.bfloat16))
    assert same(x, bits.view(ml_dtypes.bfloat16)) and same(to_torch(x).view(torch.int16).numpy(), bits)


def test_put_takes_tensors_as_a_model_has_them(client):
    z = torch.tensor([1 + 2j, 3 - 4j])
    grid = torch.arange(60_000.0).reshape(200, 300)
    parameter = torch.nn.Parameter(grid)
    for value in (parameter, parameter * 2, grid.T[3::2], grid[0].expand(2, -1), z.conj(), z.conj().imag):
        assert client.put(value).numpy().tolist() == value.tolist()


def test_what_has_no_dense_values_is_refused(client):
    for value in (torch.eye(2).to_sparse(), torch.empty(2, device="meta"), torch.empty(2, dtype=torch.float8_e4m3fnuz)):
        with fails("INVALID_ARGUMENT", "cannot make a tensor"):
            client.put(value)
    with fails("INVALID_ARGUMENT", "no string tensors"):
        client.put("text").torch()


def test_a_dtype_may_be_pytorchs(client):
    assert client.put([1.5], dtype=torch.bfloat16).dtype == client.tensor_array(torch.bfloat16).dtype == "bfloat16"


def test_a_model_runs_on_shared_weights(daemon, client):
    def make():
        return torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.BatchNorm1d(256)).bfloat16().eval()

    trained, served, batch = make(), make(), torch.ones(2, 256, dtype=torch.bfloat16)
    client.publish("model", trained.state_dict())
    served.load_state_dict({key: x.torch() for key, x in daemon.connect().get("model").items()}, assign=True)
    client.delete("model")
    assert torch.equal(served(batch), trained(batch))


@pytest.mark.parametrize("values", [VALUES, VALUES[:2, :4]], ids=["large", "small"])
def test_a_write_reaches_no_other_reader(client, to_torch, values):
    x = client.put(values, name="x")
    earlier, view = to_torch(x), x.numpy()
    written = to_torch(x).fill_(-1)

    def read_and_write(_):
        assert same(client.get("x"), values) and same(to_torch(client.get("x")).numpy(), values)
        earlier.fill_(-2)

    with forked(read_and_write):
        pass
    assert (written == -1).all()
    assert same(view, values) and same(earlier.numpy(), values) and same(to_torch(x).numpy(), values)
    assert same(client.raw_ops.Snapshot(input=x), values)


def test_a_write_does_not_reach_a_neighbour_in_the_same_page(client, to_torch):
    rows = pattern(3 * 40_004).reshape(3, -1)
    first, middle, last = map(to_torch, client.raw_ops.Unpack(value=rows, num=3))
    middle.fill_(-1)
    assert same(first.numpy(), rows[0]) and same(last.numpy(), rows[2])


def test_a_write_does_not_show_in_a_later_tensor_in_the_same_memory(client, to_torch):
    addresses = set()
    for step in range(5):
        x = client.put(VALUES + step)
        addresses.add(x.numpy().ctypes.data)
        view = to_torch(x)
        assert same(view.numpy(), VALUES + step) and same(x, VALUES + step)
        view.fill_(-1)
        del x, view
        wait_for_stats(client, bytes_in_use=0)
    assert len(addresses) == 1


@pytest.mark.parametrize("end", ["move", "close", "kill"])
def test_the_unwritten_part_of_a_view_never_changes(daemon, client, to_torch, end):
    other = daemon.connect()
    x, expected = other.put(VALUES), VALUES.copy()
    view = to_torch(x)
    view[0] = expected[0] = -1
    other.raw_ops.AddN(inputs=[x.move(), VALUES])
    if end == "close":
        other.close()
        wait_for_stats(client, connections=1)
    for own in (client, daemon.connect()):
        own.publish("later", dict.fromkeys("abc", np.zeros_like(VALUES)))
    if end == "kill":
        daemon.kill()
    assert same(view.numpy(), expected)


def test_only_a_copy_lets_go_of_the_daemons_memory(client):
    copied = client.put(VALUES).torch(copy=True)
    wait_for_stats(client, bytes_in_use=0)
    part = client.put(VALUES).torch()[3]
    assert client.stats()["bytes_in_use"] == MIB and torch.equal(part, copied[3])
    del part
    wait_for_stats(client, bytes_in_use=0, bytes_leased=0)


def test_a_draft_is_filled_by_pytorch_without_a_copy(client):
    a = torch.arange(65536.0).reshape(256, 256).bfloat16()
    with counted(client) as growth:
        draft = client.empty(a.shape, a.dtype)
        torch.add(a, a, out=draft.torch())
        x = draft.commit()
    assert growth["buffers_allocated"] == 1 and torch.equal(x.torch(), a + a)


ALIASES = {
    "the tensor": lambda draft: draft.torch(),
    "a detached slice": lambda draft: draft.torch()[3:, ::2].detach(),
    "its storage": lambda draft: torch.empty(0, dtype=torch.uint8).set_(draft.torch().untyped_storage()),
    "from_numpy": lambda draft: torch.from_numpy(draft.array[5]),
    "from_dlpack": lambda draft: torch.from_dlpack(draft.array),
    "back in NumPy": lambda draft: draft.torch().numpy(),
}


@pytest.mark.parametrize("make_alias", ALIASES.values(), ids=ALIASES)
def test_a_commit_copies_while_an_alias_lives(client, make_alias):
    draft = client.empty(VALUES.shape, "int32")
    draft.array[...] = VALUES
    alias = make_alias(draft)
    x = draft.commit()
    alias[...] = 7
    assert same(x, VALUES)
    del alias
    wait_for_stats(client, bytes_in_use=MIB)


def test_aio_gives_and_takes_them_too(daemon):
    async def round_trip(value):
        async with tensord.aio.connect(daemon.address) as client:
            return await (await client.put(value)).torch()

    assert same(asyncio.run(round_trip(torch.from_numpy(VALUES))).numpy(), VALUES)


OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.matmul]


@pytest.mark.parametrize("function", [*OPERATORS, np.add, np.divide, np.maximum, torch.minimum])
@pytest.mark.parametrize("order", [1, -1])
def test_a_torch_operand_gives_torchs_result_and_gradient(client, function, order):
    values, results = torch.tensor([3.0, 7.0]), []
    x = client.put(values)
    reference = getattr(torch, function.__name__) if isinstance(function, np.ufunc) else function
    for call, other in (function, x), (reference, values):
        parameter = torch.nn.Parameter(torch.tensor([0.3, 9.0]))
        result = call(*[parameter, other][::order])
        result.sum().backward()
        results.append((type(result), result.tolist(), parameter.grad.tolist()))
    assert results[0] == results[1]


def test_methods_and_comparisons_give_torchs_result(client):
    x, parameter = client.put(np.array([1, 5], np.float32)), torch.nn.Parameter(torch.full((2,), 2.0))
    assert x.maximum(parameter).requires_grad and x.clip(parameter, 4).tolist() == [2, 4]
    assert torch.equal(x > parameter, torch.tensor([False, True])) and torch.equal(x > parameter, parameter < x)
    x += parameter
    assert x.requires_grad and x.tolist() == [3, 7]


@pytest.mark.parametrize("way", ["plain", "moved", "pipelined", "aio"])
def test_an_update_in_place_reaches_the_parameter(client, way):
    weights = parameter = torch.nn.Parameter(torch.ones(4))
    client.publish("gradient", np.full(4, 0.25, np.float32))

    async def update():
        async with tensord.aio.connect(client.address) as own:
            gradient = await own.get("gradient")
            assert (await (gradient * parameter)).tolist() == [0.25] * 4
            return operator.isub(parameter, gradient)

    with torch.no_grad(), client.pipeline() if way == "pipelined" else contextlib.nullcontext():
        gradient = client.get("gradient")
        if way == "aio":
            parameter = asyncio.run(update())
        else:
            parameter -= gradient.move() if way == "moved" else gradient
    assert parameter is weights and weights.tolist() == [0.75] * 4
    wait_for_stats(client, handles=int(way != "moved"))


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_torch_cannot_write_to_a_tensor_in_vain(client, mode):
    x = client.put(np.ones(4, np.float32))
    for write in lambda: torch.zero_(x), lambda: torch.add(torch.ones(4), 1, out=x):
        with mode(), fails("INVALID_ARGUMENT", "immutable"):
            write()


def test_tensors_in_a_list_keep_their_values(client):
    with fails("INVALID_ARGUMENT", "would change"):
        client.put([torch.tensor(2**60 + 1), torch.tensor(0.5)])
    halves = [torch.ones(2, dtype=torch.bfloat16, requires_grad=True)] * 2
    assert same(client.put(halves), np.ones((2, 2), ml_dtypes.bfloat16))


def test_torch_save_keeps_the_values(client):
    file = io.BytesIO()
    torch.save({"step": 7, "weights": client.bundle({"w": VALUES})}, file)
    wait_for_stats(client, in_transit=0, bytes_in_use=0)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)["weights"]["w"]
    assert type(loaded) is np.ndarray and same(loaded, VALUES)


def test_a_data_loader_passes_references(client):
    x = client.put(VALUES)
    with counted(client) as growth:
        (batch,) = torch.utils.data.DataLoader([x], num_workers=1, collate_fn=list)
    assert type(batch[0]) is tensord.Tensor and growth["buffers_allocated"] == 0 and same(batch[0], VALUES)


def test_a_list_operand_cannot_drop_gradients(client):
    x, p = client.put([[1.0, 2.0]]), torch.tensor(3.0, requires_grad=True)
    with fails("INVALID_ARGUMENT", "torch.stack"):
        x * [[1.0, p]]
    assert (x * [[1.0, p.detach()]]).numpy().tolist() == [[1, 6]]
