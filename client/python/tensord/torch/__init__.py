"""tensord for PyTorch. Unlike the rest of the package, this needs PyTorch, and imports it."""

from ._loader import deliver
from ._modules import attach, publish

__all__ = ["attach", "deliver", "publish"]
