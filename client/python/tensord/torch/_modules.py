"""A module's parameters and buffers as a bundle, and a module that runs on a bundle's memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from .._client import Client
from .._error import Error, invalid
from .._objects import Tensor
from ._swap import find_held, is_recomputation_pending, swap_all

_MOST_PROBLEMS = 20  # In one message.


def _listed(problems: list[str]) -> str:
    rest = [f"and {len(problems) - _MOST_PROBLEMS} more"] if len(problems) > _MOST_PROBLEMS else []
    return "".join(f"\n  {problem}" for problem in problems[:_MOST_PROBLEMS] + rest)


# ---- Publishing ----


def _tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The state_dict, whose keys a module's hooks may have changed, and the buffers that it leaves out."""
    state: dict[str, torch.Tensor] = module.state_dict(keep_vars=True)
    saved = {id(value) for value in state.values()}
    return {key: value for key, value in module.named_buffers(remove_duplicate=False) if id(value) not in saved} | state


def _why_unpublishable(value: object) -> str | None:
    if not isinstance(value, torch.Tensor):
        return f"expected a tensor, got {type(value).__name__}"
    if torch.nn.parameter.is_lazy(value) or value.is_meta:
        return "it has no values yet"
    if value.layout != torch.strided or value.is_nested or value.is_quantized:
        return "expected a dense tensor that is not quantized"
    return None


def _identity(tensor: torch.Tensor) -> object:
    """The same for tied weights, which are separate objects in a state_dict."""
    if not tensor.data_ptr():
        return id(tensor)
    lazily = tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), lazily


def publish(
    client: Client,
    name: str,
    source: torch.nn.Module | Mapping[str, torch.Tensor],
    *,
    metadata: Mapping[str, str] | None = None,
    if_version: int | None = None,
    ttl: float | None = None,
    timeout: float | None = None,
) -> int:
    """Publishes a module or a state_dict as a bundle, as `Client.publish` does, and returns the name's new version.

    Tied weights are stored once. A module also gives the buffers that are not in its state_dict.
    """
    if not isinstance(client, Client):
        raise invalid(f"client: expected a tensord.Client, got {type(client).__name__}")
    if isinstance(source, torch.nn.Module):
        source = _tensors_of(source)
    elif not isinstance(source, Mapping):
        raise invalid(f"expected a module or a state_dict, got {type(source).__name__}")
    if problems := [f"{key}: {why}" for key, value in source.items() if (why := _why_unpublishable(value))]:
        raise invalid(f"cannot publish {name!r:.60}:{_listed(problems)}")

    ties: dict[object, list[str]] = {}
    for key, value in source.items():
        ties.setdefault(_identity(value), []).append(key)
    tensors: dict[str, torch.Tensor | Tensor] = dict(source)
    stored = []
    try:
        for keys in ties.values():
            if len(keys) > 1:
                stored.append(client.put(source[keys[0]], timeout=timeout))
                tensors |= dict.fromkeys(keys, stored[-1])
        return client.publish(name, tensors, metadata=metadata, if_version=if_version, ttl=ttl, timeout=timeout)
    finally:
        for tensor in stored:  # A traceback would keep the tensors.
            tensor.release()


# ---- Attaching ----


@dataclass
class _Weight:
    """One tensor of a module. A tied one has several keys and places."""

    old: torch.Tensor
    keys: list[str] = field(default_factory=list)  # What a bundle may call it.
    places: list[tuple[torch.nn.Module, str]] = field(default_factory=list)
    is_saved: bool = False  # In the state_dict.


def _bare_tensors(owner: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Attributes that are neither parameters nor buffers, except those that weight_norm and its like compute."""
    for attribute, value in vars(owner).items():
        if isinstance(value, torch.Tensor) and not (
            hasattr(owner, f"{attribute}_g") or hasattr(owner, f"{attribute}_orig")
        ):
            yield attribute, value


def _unreachable(module: torch.nn.Module, weights: list[_Weight]) -> Iterator[str]:
    """Attributes that are lists, tuples or dicts with tensors on the meta device, which no bundle has keys for."""
    known = {id(weight.old) for weight in weights}
    for prefix, owner in module.named_modules():
        for attribute, value in vars(owner).items():
            items = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
            if any(isinstance(item, torch.Tensor) and item.is_meta and id(item) not in known for item in items):
                yield f"{prefix}.{attribute}" if prefix else attribute


def _list_weights(module: torch.nn.Module) -> tuple[list[_Weight], list[str]]:
    """The module's tensors, and the keys of its state_dict that are something else."""
    weights: dict[int, _Weight] = {}
    paths: dict[int, list[str]] = {}
    for prefix, owner in module.named_modules(remove_duplicate=False):
        parameters = owner.named_parameters(recurse=False, remove_duplicate=False)
        buffers = owner.named_buffers(recurse=False, remove_duplicate=False)
        for attribute, value in (*parameters, *buffers, *_bare_tensors(owner)):
            weights.setdefault(id(value), _Weight(value)).places.append((owner, attribute))
            paths.setdefault(id(value), []).append(f"{prefix}.{attribute}" if prefix else attribute)
    others = []
    for key, value in module.state_dict(keep_vars=True).items():
        if weight := weights.get(id(value)):
            weight.keys.append(key)
            weight.is_saved = True
        else:
            others.append(key)
    for identity, weight in weights.items():
        weight.keys = weight.keys or paths[identity]
    return list(weights.values()), others


def _are_equal(first: Tensor, second: Tensor) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    a, b = (tensor.numpy().reshape(-1).view(np.uint8) for tensor in (first, second))
    return a.ctypes.data == b.ctypes.data or np.array_equal(a, b)


def _hint(weight: _Weight) -> str:
    if weight.is_saved:
        return ""
    if any(attribute in vars(owner) for owner, attribute in weight.places):
        return " (it is a plain attribute; make it a buffer, or give it a value first)"
    return " (a state_dict lacks it; publishing the module adds every buffer)"


def _why_unfilled(weight: _Weight, offered: dict[str, Tensor], strict: bool) -> str | None:
    old = weight.old
    if not offered:
        if old.is_meta:
            return f"not in the bundle, and on the meta device{_hint(weight)}"
        return "not in the bundle" if strict and weight.is_saved else None
    if type(old) not in (torch.Tensor, torch.nn.Parameter) or old.layout != torch.strided or old.is_quantized:
        return f"the module's {type(old).__name__} is not a plain, dense tensor"
    for tensor in offered.values():
        if not isinstance(tensor, Tensor):
            return f"expected a tensord.Tensor, got {type(tensor).__module__}.{type(tensor).__name__}"
    (first_key, first), *rest = offered.items()
    wanted = str(old.dtype).removeprefix("torch."), tuple(old.shape)
    if (first.dtype, first.shape) != wanted:
        return f"the module has {wanted[0]} {wanted[1]}, and the bundle {first.dtype} {first.shape}"
    # Otherwise the module would move to another device unasked.
    if not old.is_meta and old.device.type != ("cuda" if first.device.startswith("gpu:") else "cpu"):
        return f"the module has it on {old.device}, and the bundle on {first.device}"
    for key, tensor in rest:
        if not _are_equal(first, tensor):
            return f"tied in the module, but the bundle's {first_key} and {key} differ"
    return None


def _is_trainable(tensor: torch.Tensor) -> bool:
    """Whether an optimizer may refer to the tensor."""
    return isinstance(tensor, torch.nn.Parameter) or bool(tensor.requires_grad and tensor.is_leaf)


def _needs_own_copy(weight: _Weight, tensor: Tensor) -> bool:
    """CUDA has no copy-on-write, so what training writes to cannot be a view there."""
    is_frozen = isinstance(weight.old, torch.nn.Parameter) and not weight.old.requires_grad
    return tensor.device.startswith("gpu:") and not is_frozen and any(owner.training for owner, _ in weight.places)


def _replacement(weight: _Weight, tensor: Tensor) -> torch.Tensor:
    old, new = weight.old, tensor.torch(copy=_needs_own_copy(weight, tensor)).detach()
    if old.requires_grad and not old.is_meta and not old.is_contiguous():
        new = torch.empty_like(old.detach()).copy_(new)  # A fused optimizer assumes the layout that its state has.
    if isinstance(old, torch.nn.Parameter):
        new = torch.nn.Parameter(new, old.requires_grad)
    elif _is_trainable(old):
        new.requires_grad_()
    vars(new).update(vars(old))  # Libraries put attributes of their own on weights.
    return new


def _check_not_in_use(module: torch.nn.Module, weights: list[_Weight]) -> None:
    if held := find_held([weight.old for weight in weights if _is_trainable(weight.old)]):
        keys = [", ".join(weight.keys) for weight in weights if id(weight.old) in held]
        cause = "a graph, a view or a DistributedDataParallel holds this module's parameters"
        advice = "finish the backward pass, or drop what refers to"
        raise Error("FAILED_PRECONDITION", f"{cause}; {advice}:{_listed(keys)}")
    # The search is slow, and a module that only serves is in no graph.
    is_training = any(owner.training and not weight.old.is_meta for weight in weights for owner, _ in weight.places)
    if is_training and is_recomputation_pending():
        advice = "finish the backward pass, or drop its outputs"
        raise Error("FAILED_PRECONDITION", f"a checkpointed graph may run this {type(module).__name__} again; {advice}")


def attach(module: torch.nn.Module, bundle: Mapping[str, Tensor], *, strict: bool = True) -> None:
    """Makes a module's parameters and buffers copy-on-write views of a bundle's tensors.

    The module may be on the meta device, or attached already. Its Parameters stay the same objects, so an optimizer
    goes on training them. If anything cannot be filled, or a graph that awaits its backward pass holds a parameter, the
    error names it and the module is unchanged. Unless `strict`, the bundle may have other keys too, and may lack those
    that the module has values for.
    """
    if not isinstance(module, torch.nn.Module) or not hasattr(bundle, "keys"):  # In a pipeline it is no Mapping yet.
        raise invalid(f"expected a module and a bundle, got {type(module).__name__} and {type(bundle).__name__}")
    weights, others = _list_weights(module)
    problems, fills = [], []
    for weight in weights:
        offered = {key: bundle[key] for key in weight.keys if key in bundle}
        if why := _why_unfilled(weight, offered, strict):
            problems.append(f"{', '.join(weight.keys)}: {why}")
        elif offered:
            fills.append((weight, next(iter(offered.values()))))
    problems += [f"{key}: holds a meta tensor that is no parameter or buffer" for key in _unreachable(module, weights)]
    if strict:
        known = {key for weight in weights for key in weight.keys}.union(others)
        problems += [f"{key}: in the module's state_dict, but neither a parameter nor a buffer" for key in others]
        problems += [f"{key}: not in the module" for key in bundle if key not in known]
    if problems:
        raise invalid(f"cannot attach this {type(module).__name__}:{_listed(problems)}")

    _check_not_in_use(module, [weight for weight, _ in fills])

    # Mapping can fail, so it is all done before the module changes.
    with torch.inference_mode(False):
        replacements = [(weight, _replacement(weight, tensor)) for weight, tensor in fills]
    try:
        swap_all([(weight.old, new) for weight, new in replacements if _is_trainable(weight.old)])
    except RuntimeError as error:
        raise Error("FAILED_PRECONDITION", f"PyTorch is using this module's parameters: {error}") from None
    for weight, new in replacements:
        for owner, attribute in () if _is_trainable(weight.old) else weight.places:
            setattr(owner, attribute, new)
