"""Exchanging data with PyTorch, JAX, pandas, Arrow and Polars, none of which `import tensord` loads."""

import sys


def is_instance(value: object, package: str, *classes: str) -> bool:
    """Whether the value is of one of the classes. It imports nothing: an unloaded package has no instances."""
    module = sys.modules.get(package)
    return module is not None and isinstance(value, tuple(getattr(module, name, ()) for name in classes))


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
