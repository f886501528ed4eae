"""Publishing and attaching modules. test_torch.py runs these."""

import copy
import functools
import operator
import re

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from support import fails, wait_for_stats
from tensord import Tensor
from tensord.torch import attach, publish

WIDTH = 128
MATRIX_BYTES = 4 * WIDTH * WIDTH  # Large enough to be mapped.
TOKENS = torch.arange(8).reshape(2, 4)

torch.set_num_threads(1)


class Model(nn.Module):
    """It has tied weights, and buffers in and out of its state_dict."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(WIDTH, WIDTH), nn.BatchNorm1d(4)
        self.mix, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("positions", torch.arange(4), persistent=False)
        self.eval()

    def forward(self, tokens):
        return self.head(self.mix(self.norm(self.embed(tokens + self.positions))))


def on_meta(make=Model):
    with torch.device("meta"):
        return make()


def tensors_of(module):
    return dict((*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)))


def file_behind(tensor):
    with open("/proc/self/maps") as maps:
        for line in maps:
            begin, end = (int(address, 16) for address in line.split()[0].split("-"))
            if begin <= tensor.data_ptr() < end:
                return line.split()[5:]


def refuses(module, bundle, *problems, **options):
    """Asserts that the error has exactly these lines, and that the module is as it was."""
    before = tensors_of(module)
    with fails("INVALID_ARGUMENT") as caught:
        attach(module, bundle, **options)
    lines = caught.value.message.split("\n  ")[1:]
    assert len(lines) == len(problems) and all(map(re.match, problems, lines)), lines
    assert all(value is before[key] for key, value in tensors_of(module).items())


@pytest.fixture
def trained(client):
    model = Model()
    publish(client, "model", model)
    return model


@pytest.mark.parametrize("make", [on_meta, Model])
def test_an_attached_module_computes_the_same_from_the_daemons_memory(daemon, trained, make):
    served = make()
    served.mix.bias.requires_grad_(False).mark = "kept"
    with torch.inference_mode(), torch.device("meta"):
        attach(served, daemon.connect().get("model"))
    assert torch.equal(served(TOKENS), trained(TOKENS))
    assert "memfd:tensord" in file_behind(served.mix.weight)[0]
    assert served.head.weight is served.embed.weight and list(served.state_dict()) == list(trained.state_dict())
    assert served.mix.weight.requires_grad and not served.mix.weight.is_inference()
    assert (served.mix.bias.requires_grad, served.mix.bias.mark) == (False, "kept")


@pytest.mark.parametrize("source", [lambda model: model, Model.state_dict], ids=["module", "state_dict"])
def test_tied_weights_are_stored_once(client, source):
    version = publish(client, "model", source(Model()), metadata={"step": "7"})
    bundle = client.get("model")
    assert (bundle.version, bundle.metadata) == (version, {"step": "7"})
    assert client.stats()["bytes_in_use"] // MATRIX_BYTES == 2


def test_views_of_one_storage_that_differ_are_not_taken_for_tied(client):
    z = torch.randn(3, 3, dtype=torch.complex64)
    views = {"z": z, "transposed": z.T, "conjugate": z.conj(), "row": z[0], "none": z[:0], "empty": torch.empty(0)}
    publish(client, "views", views)
    assert all(torch.equal(client.get("views")[key].torch(), view) for key, view in views.items())


def test_a_publish_that_fails_keeps_nothing(client):
    with fails("ABORTED") as caught:
        publish(client, "model", Model(), if_version=5)
    assert caught.value and client.list() == []
    state = {"meta": torch.empty(1, device="meta"), "step": 7, "sparse": torch.eye(2).to_sparse(), "w": torch.ones(1)}
    with fails("INVALID_ARGUMENT", r"\n  meta: .* no values yet\n  step: .* got int\n  sparse: [^\n]*$"):
        publish(client, "model", state)
    with fails("INVALID_ARGUMENT", "weight: it has no values yet"):
        publish(client, "model", nn.LazyLinear(3))


def test_a_checkpoint_may_hold_one_of_two_tied_weights_or_equal_copies(client):
    trained = Model()
    for dropped in "head.weight", "embed.weight", None:
        served = Model()
        attach(served, client.bundle({key: value for key, value in trained.state_dict().items() if key != dropped}))
        assert served.head.weight is served.embed.weight and torch.equal(served(TOKENS), trained(TOKENS))


def test_whatever_cannot_be_filled_is_named_and_the_module_is_unchanged(client):
    state = Model().state_dict()
    state |= {"head.weight": state["head.weight"] + 1, "mix.weight": torch.ones(2), "extra": torch.ones(1)}
    state["mix.bias"] = state["mix.bias"].half()
    del state["norm.running_var"]
    served = on_meta()
    served.norm.scale = torch.empty(1, device="meta")
    served.mix.tables = [None, torch.empty(1, device="meta")]
    refuses(
        served,
        client.bundle(state),
        "positions: not in the bundle, and on the meta device .*publishing the module",
        "embed.weight, head.weight: tied in the module, but .* differ",
        "norm.running_var: not in the bundle, and on the meta device$",
        "norm.scale: not in the bundle, and on the meta device .*plain attribute",
        r"mix.weight: the module has float32 \(128, 128\), and the bundle float32 \(2,\)",
        "mix.bias: the module has float32 .* the bundle float16",
        "mix.tables: holds a meta tensor",
        "extra: not in the module",
    )
    refuses(nn.LazyLinear(2, bias=False), client.bundle({"weight": [1.0]}), "weight: .*UninitializedParameter")
    refuses(nn.PReLU(), {"weight": torch.ones(1)}, "weight: expected a tensord.Tensor, got torch.Tensor")


def test_a_view_that_cannot_be_mapped_leaves_the_module_unchanged(client, trained):
    served, tensors = on_meta(), dict(client.get("model"))
    assert tensors["mix.weight"].shape
    tensors["mix.weight"].release()
    with fails("NOT_FOUND"):
        attach(served, tensors)
    assert all(tensor.is_meta for tensor in tensors_of(served).values())


def test_unless_strict_a_module_keeps_what_the_bundle_lacks(client):
    class Counting(nn.Linear):
        def get_extra_state(self):
            return {"calls": 0}

    bundle, served = client.bundle({"bias": torch.ones(2), "other": 0}), Counting(2, 2)
    weight = served.weight
    refuses(served, bundle, "weight: not in the bundle$", "_extra_state: .* neither", "other: not in the module")
    attach(served, bundle, strict=False)
    assert served.weight is weight and served.bias.tolist() == [1, 1]
    refuses(on_meta(lambda: nn.Linear(2, 2)), bundle, "weight: .* on the meta device", strict=False)


def renaming():
    def drop_prefix(_module, state, *_):
        for key in list(state):
            state[key.removeprefix("0.")] = state.pop(key)

    module = nn.Sequential(nn.Linear(3, 3))
    module.register_state_dict_post_hook(drop_prefix)
    return module


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 3),
        lambda: nn.Sequential(*[nn.Linear(3, 3)] * 2),
        lambda: nn.utils.spectral_norm(nn.Linear(3, 3)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)),
        renaming,
    ],
    ids=["cached weights", "a layer used twice", "a computed attribute", "a parametrization", "renamed keys"],
)
def test_modules_that_keep_their_weights_in_other_ways(client, make):
    trained, served, x = make().eval(), make().to("meta").eval(), torch.ones(2, 3)
    publish(client, "model", trained)
    attach(served, client.get("model"))
    assert torch.equal(served(x)[0], trained(x)[0])


def test_attaching_again_swaps_the_weights_and_frees_the_old_ones(client, trained):
    served, newer = on_meta(), Model()
    attach(served, client.get("model"))
    one_set = client.stats()["bytes_in_use"]
    publish(client, "model", newer)
    assert torch.equal(served(TOKENS), trained(TOKENS)) and client.stats()["bytes_in_use"] > one_set
    attach(served, client.get("model"))
    assert torch.equal(served(TOKENS), newer(TOKENS))
    wait_for_stats(client, bytes_in_use=one_set)


def test_a_module_attaches_in_a_pipeline(client, trained):
    served = on_meta()
    with client.pipeline():
        attach(served, client.get("model"))
    assert torch.equal(served(TOKENS), trained(TOKENS))


def test_publishing_needs_a_client(trained):
    with fails("INVALID_ARGUMENT", "tensord.Client, got str"):
        publish("model", trained, trained)


def test_training_an_attached_module_changes_no_other(client, trained):
    tuned, other, expected = on_meta(), on_meta(), copy.deepcopy(trained)
    attach(tuned, client.get("model"))
    attach(other, client.get("model"))
    for model in tuned, expected:
        model.train()(TOKENS).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= parameter.grad
    assert all(torch.equal(value, tensors_of(expected)[key]) for key, value in tensors_of(tuned).items())
    assert not torch.equal(tuned.mix.weight, trained.mix.weight) and torch.equal(other(TOKENS), trained(TOKENS))
    assert torch.equal(client.get("model")["mix.weight"].torch(), trained.mix.weight)


def train(model, optimizer):
    loss = model(TOKENS).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


@pytest.mark.parametrize("make", [Model, on_meta])
def test_an_optimizer_goes_on_training_what_is_attached(client, make):
    tuned, expected = make(), Model()
    parameters, gradients = list(tuned.parameters()), []
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9) for model in (tuned, expected)]
    tuned.mix.weight.register_hook(gradients.append)
    tuned.mix.bias.register_post_accumulate_grad_hook(gradients.append)
    for _ in range(3):
        newer = Model()
        publish(client, "model", newer)
        attach(tuned, client.get("model"))
        expected.load_state_dict(newer.state_dict())
        # The loss of the last step stays alive, as in any loop, and its finished graph is in nobody's way.
        losses = train(tuned, optimizers[0]), train(expected, optimizers[1])
        assert torch.equal(*losses) and all(map(torch.equal, tuned.parameters(), expected.parameters()))
    assert all(map(operator.is_, parameters, tuned.parameters())) and len(gradients) == 6


def test_gradients_that_have_accumulated_stay(client):
    model = nn.Linear(2, 2)
    model(torch.ones(2)).sum().backward()
    publish(client, "model", nn.Linear(2, 2))
    attach(model, client.get("model"))
    model(torch.ones(2)).sum().backward()
    assert model.weight.grad.tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("run", [nn.Module.__call__, functools.partial(checkpoint, use_reentrant=False)])
def test_a_graph_that_awaits_its_backward_pass_is_refused(client, needs_gradient, run):
    model, x = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2)), torch.rand(3, 2).requires_grad_(needs_gradient)
    publish(client, "model", nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2)))
    expected = copy.deepcopy(model)
    losses = [run(each, x).square().sum() for each in (model, expected)]
    with fails("FAILED_PRECONDITION", "0.weight\n  0.bias\n  1.weight\n  1.bias"):
        attach(model, client.get("model"))
    assert all(map(torch.equal, model.state_dict().values(), expected.state_dict().values()))
    for loss in losses:
        loss.backward()
    assert torch.equal(model[0].weight.grad, expected[0].weight.grad)
    attach(model, client.get("model"))
    assert torch.equal(model[1].weight, client.get("model")["1.weight"].torch())


def test_a_view_of_a_parameter_is_refused(client, trained):
    model = Model().requires_grad_(False)
    before, row = model.embed.weight.clone(), model.mix.weight[0]
    with fails("FAILED_PRECONDITION", "a view.*\n  mix.weight$"):
        attach(model, client.get("model"))
    assert torch.equal(model.embed.weight, before) and row.shape == (WIDTH,)


def test_a_compiled_module_runs_on_the_new_weights(client, trained):
    model = Model()
    compiled = torch.compile(model, backend="eager")
    with torch.no_grad():
        compiled(TOKENS)
        attach(model, client.get("model"))
        assert torch.equal(compiled(TOKENS), trained(TOKENS))


def test_on_cuda_only_what_training_writes_to_is_copied(client, trained, monkeypatch):
    """PyTorch cannot use the emulator, so tensors on the host claim to be on a GPU."""
    model, bundle, copied = on_meta(), dict(client.get("model")), set()
    keys = {id(tensor): key for key, tensor in bundle.items()}

    def to_torch(tensor, copy):
        copied.update([keys[id(tensor)]] * copy)
        return torch.from_numpy(tensor.numpy().copy())

    monkeypatch.setattr(Tensor, "device", "gpu:0")
    monkeypatch.setattr(Tensor, "torch", to_torch)
    model.norm.train().weight.requires_grad_(False)
    attach(model, bundle)
    assert copied == {"norm.bias", "norm.running_mean", "norm.running_var", "norm.num_batches_tracked"}


def published(client, module):
    publish(client, "module", module)
    return client.get("module")


def test_under_autocast_a_module_runs_on_the_new_weights(client):
    module, other, x = nn.Linear(8, 2), nn.Linear(8, 2), torch.randn(4, 8)
    with torch.no_grad(), torch.autocast("cpu"):
        module(x)
        attach(module, published(client, other))
        assert torch.equal(module(x), other(x))


def test_a_swap_that_pytorch_refuses_leaves_the_module_unchanged(client):
    module = nn.Linear(8, 2)
    before, bundle = copy.deepcopy(module.state_dict()), published(client, nn.Linear(8, 2))
    held_in_cpp = torch._C._WeakTensorRef(module.bias)
    with fails("FAILED_PRECONDITION", "PyTorch is using"):
        attach(module, bundle)
    assert not held_in_cpp.expired()
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())


def test_a_fused_optimizer_goes_on_with_channels_last(client):
    def train(attaches):
        torch.manual_seed(0)
        module, x = nn.Conv2d(8, 8, 3).to(memory_format=torch.channels_last), torch.randn(2, 8, 6, 6)
        optimizer = torch.optim.Adam(module.parameters(), fused=True)
        for step in range(4):
            if attaches and step == 2:
                attach(module, published(client, module))
            optimizer.zero_grad()
            module(x).square().sum().backward()
            optimizer.step()
        return module.weight

    assert torch.equal(train(True), train(False))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpointed_graph_that_will_run_frozen_weights_again_is_refused(client, use_reentrant):
    module, bundle = nn.Linear(2, 2).requires_grad_(False), published(client, nn.Linear(2, 2))
    loss = checkpoint(module, torch.ones(1, 2, requires_grad=True), use_reentrant=use_reentrant).sum()
    with fails("FAILED_PRECONDITION", "checkpointed"):
        attach(module, bundle)
    loss.backward()
    attach(module, bundle)
    assert torch.equal(module.weight, bundle["weight"].torch())
