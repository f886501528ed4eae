"""Giving a Parameter new memory while it stays the same object, which its optimizer and its hooks refer to."""

import contextlib
import gc
import weakref

import torch


def _is_spent(node: torch.autograd.graph.Node) -> bool:
    """Whether a backward pass has freed what this node of a graph saved, so that no other pass can get through it."""
    try:
        for name in dir(node):
            # Only an empty place is unpacked, since unpacking a checkpointed tensor would run the module.
            if name.startswith("_raw_saved_") and getattr(getattr(node, name), "data", True) is None:
                getattr(node, name.removeprefix("_raw"))
    except RuntimeError:
        return True
    return False


def _awaiting_gradients() -> set[int]:
    """The ids of the leaves that a backward pass from some tensor of this process could reach."""
    with torch._C.DisableTorchFunctionSubclass():
        nodes = [each.grad_fn for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
    seen, leaves = {None}, set()
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                leaves.add(id(node.variable))
            elif not _is_spent(node):
                nodes += [following for following, _ in node.next_functions]
    return leaves


def is_recomputation_pending() -> bool:
    """Whether a graph will run a checkpointed function again, with whatever weights its modules have by then."""
    for each in gc.get_objects():
        name = type(each).__name__
        if name == "_CheckpointFrame":
            return True
        if name == "CheckpointFunctionBackward":
            with contextlib.suppress(RuntimeError):  # That node's backward pass is over.
                return each.saved_tensors is not None
    return False


def _has_only_its_accumulator(parameter: torch.Tensor) -> bool:
    """Whether the only other holder is the node that adds to the gradient, which even a finished graph keeps."""
    if parameter._use_count() != 2 or not parameter.requires_grad:
        return False
    with torch.inference_mode(False):
        edge = torch.autograd.graph.get_gradient_edge(parameter)  # This makes the node, unless it exists.
    return edge is not None and bool(parameter._use_count() == 2)


def find_held(parameters: list[torch.Tensor]) -> set[int]:
    """The ids of the parameters that a view holds, or a graph that could still be given their gradients."""
    shared = [parameter for parameter in parameters if parameter._use_count() > 1]
    awaiting = _awaiting_gradients() if shared else set()
    return {id(each) for each in shared if id(each) in awaiting or not _has_only_its_accumulator(each)}


def _swap(parameter: torch.Tensor, new: torch.Tensor) -> None:
    """The parameter keeps its gradient and its hooks."""
    if parameter.grad is not None and not parameter.is_meta:
        new.grad = parameter.grad.to(new.device)
    hooks = {name: getattr(parameter, name) for name in ("_backward_hooks", "_post_accumulate_grad_hooks")}
    if weakref.getweakrefs(parameter):
        # swap_tensors refuses weak references, though RNNs and torch.compile use them only to compare identities.
        torch._C._swap_tensor_impl(parameter, new)
    else:
        torch.utils.swap_tensors(parameter, new)
    for name, each in hooks.items():
        if each is not None:
            setattr(parameter, name, each)  # This registers them with the new memory's graph.


def swap_all(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Gives each parameter its partner's memory, or raises RuntimeError and leaves them all as they were."""
    torch.clear_autocast_cache()  # The cache has weak references to the parameters, and casts of their old values.
    with contextlib.ExitStack() as undoing:
        for parameter, new in pairs:
            _swap(parameter, new)
            undoing.callback(_swap, parameter, new)
        undoing.pop_all()
