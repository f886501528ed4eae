"""A dtype is a name that NumPy takes for its own. test_frameworks.py runs these under the oldest NumPy too."""

import json

import ml_dtypes
import numpy as np
import pytest

from support import MIB, pattern

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("kind", [np.bool_, np.uint16, np.int64, np.float32, np.complex64, ml_dtypes.bfloat16])
def test_a_dtype_is_a_name_that_equals_numpys(client, kind):
    x, numpys = client.put(np.ones(3, kind)), np.dtype(kind)
    for dtype in x.dtype, client.tensor_array(kind).dtype, client.empty(3, kind).dtype:
        assert isinstance(dtype, str) and {numpys.name: 1}[dtype] and json.dumps(dtype) == f'"{numpys.name}"'
        assert dtype == numpys.name and dtype == kind and dtype == numpys and numpys == dtype and kind == dtype
        assert (dtype != kind) is False and dtype != np.int8 and dtype != "int8" and dtype not in (None, 4)
        assert (dtype.kind, dtype.itemsize, np.dtype(dtype)) == (numpys.kind, numpys.itemsize, numpys)
        assert client.put([1], dtype=dtype).dtype == kind
    assert np.result_type(x) == np.result_type(x, x.dtype) == numpys and np.can_cast(x, np.complex128)


def test_numpys_functions_keep_the_dtype(client):
    x = client.put(np.ones((4, 2), np.float32))
    client.publish("x", x)
    with client.pipeline():
        assert np.result_type(client.get("x"), np.float16) == np.float32
    for function in np.zeros_like, np.std, np.cumsum, np.linalg.norm, np.nanmean, lambda x: np.concatenate([x, x]):
        assert function(x).dtype == np.float32
    assert type(np.sum(x)) is type(np.transpose(x)) is type(x)


@pytest.mark.parametrize("size_bytes", [64, MIB])
def test_two_arrays_of_a_tensor_are_seen_to_share_their_memory(client, size_bytes):
    """Libraries copy an input that they will write to only if it may share memory with what they were given."""
    x = client.put(pattern(size_bytes))
    first = np.asarray(x)
    first.shape = (2, -1)
    assert np.may_share_memory(first, x) and np.asarray(x).shape == x.shape
