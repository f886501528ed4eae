"""tensord for PyTorch. Unlike the rest of the package, this needs PyTorch, and imports it."""

from ._gradients import allreduce_hook, sum_gradients
from ._group import Group
from ._loader import deliver
from ._modules import attach, publish

__all__ = ["Group", "allreduce_hook", "attach", "deliver", "publish", "sum_gradients"]
