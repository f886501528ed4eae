"""tensord for PyTorch. Unlike the rest of the package, this needs PyTorch, and imports it."""

__all__: list[str] = []
