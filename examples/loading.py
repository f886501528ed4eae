"""Loader processes feed ResNet-18, and the daemon turns their uint8 NHWC batches into normalised float NCHW."""

import functools
import sys
from typing import Any

import numpy as np
import timm
import torch
from torch.utils.data import DataLoader, default_collate

import tensord
import tensord.torch

MODEL = "resnet18.a1_in1k"  # timm/resnet18.a1_in1k on the Hugging Face Hub.
SHAPE = (224, 224, 3)
# ImageNet's, for pixels from 0 to 255.
MEAN = np.array([123.675, 116.28, 103.53], np.float32).reshape(3, 1, 1)
STD = np.array([58.395, 57.12, 57.375], np.float32).reshape(3, 1, 1)


class Pictures:
    """In place of a dataset that decodes files: each sample is a picture, and its number."""

    def __len__(self) -> int:
        return 14

    def __getitem__(self, i: int) -> tuple[Any, int]:
        return np.random.default_rng(i).integers(0, 256, SHAPE, np.uint8), i


def collate_in_daemon(client: tensord.Client, samples: list[tuple[Any, int]]) -> tuple[tensord.Tensor, torch.Tensor]:
    """The worker writes each pixel once, as a byte. The daemon does the rest, and `move` lets it work in place."""
    pictures, numbers = zip(*samples, strict=True)
    draft = client.empty((len(pictures), *SHAPE), "uint8")
    np.stack(pictures, out=draft.array)
    x = draft.commit().transpose(0, 3, 1, 2).astype("float32")
    x = x.move() - MEAN
    return x.move() / STD, torch.tensor(numbers)


def collate_in_worker(samples: list[tuple[Any, int]]) -> tuple[torch.Tensor, torch.Tensor]:
    """The same without tensord."""
    pictures, numbers = default_collate(samples)
    x = pictures.permute(0, 3, 1, 2).contiguous().float()
    return x.sub_(torch.from_numpy(MEAN)).div_(torch.from_numpy(STD)), numbers


def classify(model: torch.nn.Module, loader: DataLoader) -> tuple[torch.Tensor, torch.Tensor]:
    with torch.inference_mode():
        logits, numbers = zip(*((model(x), numbers) for x, numbers in loader), strict=True)
        return torch.cat(logits), torch.cat(numbers)


def main() -> None:
    torch.set_num_threads(1)  # Its idle threads would spin on the cores that the workers and the daemon need.
    model = timm.create_model(MODEL, pretrained=True).eval()
    make_loader = functools.partial(DataLoader, Pictures(), batch_size=4, num_workers=2)

    with tensord.spawn(memory="256M") as client:
        loader = make_loader(collate_fn=functools.partial(collate_in_daemon, client))
        logits, numbers = classify(model, tensord.torch.deliver(loader, client))
        n_in_place = client.stats()["buffers_forwarded"]
    print(f"{len(logits)} pictures came in {len(loader)} batches, and the daemon ran {n_in_place} ops in place.")

    expected_logits, expected_numbers = classify(model, make_loader(collate_fn=collate_in_worker))
    if not (torch.equal(logits, expected_logits) and torch.equal(numbers, expected_numbers)):
        sys.exit("the logits differ from those of a plain DataLoader")
    print("Every logit equals the one from a plain DataLoader.")


if __name__ == "__main__":
    main()
