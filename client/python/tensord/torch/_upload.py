"""Memory that PyTorch or the network fills, and that then becomes a tensor."""

import numpy as np
import torch

from .. import _core
from .._connection import Connection
from .._deadlines import NO_WAIT
from .._dtypes import bytes_of
from .._frameworks.pytorch import torch_over
from .._literals import Literal
from .._protocols import Array


class Upload:
    """Unlike a Draft it is never copied for the sake of an alias, such as Gloo's threads keep for a moment.

    So nobody may write to it once `literal` has been sent. That request is repeated if the daemon restarts.
    """

    def __init__(self, connection: Connection, dtype: str, shape: tuple[int, ...], size_bytes: int) -> None:
        content: Array | _core.Draft
        if size_bytes <= connection.inline_bytes():
            content = np.empty(size_bytes, np.uint8)
        else:
            content = connection.start_draft(size_bytes, NO_WAIT).final_result
        self.literal = Literal(_core.DTYPES[dtype], shape, content)
        self._dtype, self._bytes = dtype, bytes_of(content)

    def elements(self) -> torch.Tensor:
        return torch_over(self._bytes, self.literal.shape, self._dtype)

    def bytes(self) -> torch.Tensor:
        return torch_over(self._bytes, self._bytes.shape, "uint8")
