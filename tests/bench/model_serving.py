"""The work of examples/serving.py: four workers answer with MiniLM, and are given new weights.

A worker builds the model on the meta device. Its weights come from tensord, or from a safetensors file in the page
cache, which it copies or maps.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from memory_use import memory_bytes
from timing import Contender, forked, median_of, now, require

import tensord

MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # `make bench` downloads it, since there is no network here.
N_WORKERS = 4
TOKENS = [[101, *range(2000, 2014), 102]]  # One short sentence.


def tensors_of(model: Any) -> dict[str, Any]:
    return dict((*model.named_parameters(), *model.named_buffers()))


def answer(model: Any) -> list[float]:
    import torch

    with torch.inference_mode():
        embedding: list[float] = model(torch.tensor(TOKENS)).pooler_output[0].tolist()
    return embedding


class ThroughTensord:
    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.client = stack.enter_context(tensord.spawn(memory="1G"))

    def offer(self, model: Any) -> None:
        tensord.torch.publish(self.client, "model", model)

    def take(self, model: Any) -> None:
        tensord.torch.attach(model, self.client.get("model"))


class ThroughFile:
    def __init__(self, stack: contextlib.ExitStack, copies: bool) -> None:
        self.path, self.copies = f"{stack.enter_context(tempfile.TemporaryDirectory())}/model", copies

    def offer(self, model: Any) -> None:
        from safetensors.torch import save_file

        save_file({key: value.contiguous() for key, value in tensors_of(model).items()}, f"{self.path}.new")
        os.replace(f"{self.path}.new", self.path)

    def take(self, model: Any) -> None:
        import torch
        from safetensors.torch import load_file

        new = load_file(self.path)
        for key, old in tensors_of(model).items():
            if self.copies and not old.is_meta:
                old.detach().copy_(new[key])  # As load_state_dict does.
                continue
            value = new[key].clone() if self.copies else new[key]
            owner, _, name = key.rpartition(".")
            is_parameter = isinstance(old, torch.nn.Parameter)
            setattr(model.get_submodule(owner), name, torch.nn.Parameter(value) if is_parameter else value)


def work(pipe: Connection, trained: Any, source: ThroughTensord | ThroughFile) -> None:
    import torch

    with torch.device("meta"):
        model = type(trained)(trained.config).eval()
    pipe.send(None)
    while True:
        takes, answers = pipe.recv()
        if takes:
            source.take(model)
        pipe.send(answer(model) if answers else checksum(model))


def checksum(model: Any) -> list[float]:
    """It reads every weight."""
    return [float(value.detach().max()) for value in tensors_of(model).values()]


def load_model() -> Any:
    import torch
    from transformers import BertModel, logging

    torch.set_num_threads(1)
    logging.disable_progress_bar()
    model = BertModel.from_pretrained(MODEL, local_files_only=True).eval()
    for parameter in model.parameters():  # As a trainer has them, and not mapped from the file.
        parameter.data = parameter.data.clone()
    return model


class Fleet:
    def __init__(self, stack: contextlib.ExitStack, model: Any, way: str) -> None:
        self.model = model
        self.source = ThroughTensord(stack) if way == "tensord" else ThroughFile(stack, copies=way == "copy")
        self.pipes = [stack.enter_context(forked(work, model, self.source)) for _ in range(N_WORKERS)]
        for pipe in self.pipes:
            pipe.recv()

    def run(self, *, swaps: bool, answers: bool = True) -> float:
        """Gives the time until the last worker has replied."""
        if swaps:
            self.model.pooler.dense.bias.detach().add_(0.001)  # So that old weights give a wrong answer.
        start = now()
        if swaps:
            self.source.offer(self.model)
        for pipe in self.pipes:
            pipe.send((swaps, answers))
        replies = [pipe.recv() for pipe in self.pipes]
        seconds = now() - start
        expected = answer(self.model) if answers else checksum(self.model)
        # The last bits of a product depend on how its operands are aligned.
        require(all(abs(a - b) < 1e-5 for reply in replies for a, b in zip(reply, expected, strict=True)))
        return seconds


@contextlib.contextmanager
def serving(model: Any, way: str) -> Iterator[Fleet]:
    with contextlib.ExitStack() as stack:
        yield Fleet(stack, model, way)


def time_to_answer(way: str, swaps: bool) -> Contender:
    with serving(load_model(), way) as fleet:
        fleet.run(swaps=True)
        yield median_of(lambda: fleet.run(swaps=swaps))


def memory(way: str) -> Contender:
    """What the workers and the daemon grow by, from before the weights are offered until each has read them all."""
    model = load_model()

    def turn(_seconds: float) -> float:
        with serving(model, way) as fleet:
            before = memory_bytes()
            fleet.run(swaps=True, answers=False)
            return memory_bytes() - before

    yield turn


def weights_bytes() -> Contender:
    from huggingface_hub import hf_hub_download

    size_bytes = os.path.getsize(hf_hub_download(MODEL, "model.safetensors", local_files_only=True))
    yield lambda _seconds: size_bytes
