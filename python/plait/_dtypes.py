"""Element types, by the names that NumPy and PyTorch share."""

import sys
from operator import index
from typing import Any

from . import _arrays
from ._errors import InvalidError

IN_NUMPY = {
    "bool": 1,
    **{f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)},
    **{f"float{8 * size}": size for size in (2, 4, 8)},
    **{f"complex{8 * size}": size for size in (8, 16)},
}
ITEMSIZES = IN_NUMPY | {
    "bfloat16": 2,
    "complex32": 4,
    "float4_e2m1fn_x2": 1,
    **{f"float8_{kind}": 1 for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
}


def name_of(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def itemsize_of(dtype: Any) -> int:
    """Of a dtype of any framework, a NumPy scalar type, a name, or a size itself."""
    if isinstance(dtype, str):
        if dtype not in ITEMSIZES:
            raise InvalidError(f"no dtype is called {dtype!r}; give its size in bytes instead")
        return ITEMSIZES[dtype]
    if isinstance(dtype, type) and "numpy" in sys.modules:
        dtype = sys.modules["numpy"].dtype(dtype)
    if not _arrays.is_instance(dtype, "numpy", "integer"):
        dtype = getattr(dtype, "itemsize", dtype)
    try:
        size = index(dtype)
    except TypeError:
        raise TypeError(f"expected a dtype, its name or its size in bytes, not {dtype!r}") from None
    if size < 1:
        raise InvalidError(f"an item has at least 1 byte, not {size}")
    return size
