"""Turns what users hold into what the extension borrows: a buffer or a DLPack capsule."""

import sys
from array import array
from contextlib import suppress
from itertools import chain
from typing import Any

from ._errors import InvalidError, RangeError

_DLPACK_CUDA_DEVICES = (2, 13)
_DLPACK_NO_SYNCHRONISATION = -1


def _is_torch_tensor(source: object) -> bool:
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))


def _torch_capsule(tensor: Any) -> object:
    """Tensor.__dlpack__ refuses parameters, and tensors that are not on the current GPU."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise InvalidError("a sparse, nested or quantized tensor has no strided layout")
    if tensor.is_conj() or tensor.is_neg():
        raise InvalidError("the tensor's conjugation or negation is not in its memory; resolve it")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise InvalidError(f"the tensor is on {tensor.device}, in neither host nor CUDA memory")
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.view(torch.uint8)  # older releases cannot export FP8
    return torch.utils.dlpack.to_dlpack(tensor.detach())


def _capsule(source: Any) -> object:
    on_gpu = source.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    stream = {"stream": _DLPACK_NO_SYNCHRONISATION} if on_gpu else {}
    try:
        return source.__dlpack__(max_version=(1, 0), copy=False, **stream)
    except TypeError:
        return source.__dlpack__(**stream)


def lend(source: Any) -> object:
    """The memory of `source`, never a copy."""
    if _is_torch_tensor(source):
        return _torch_capsule(source)
    try:
        return memoryview(source)
    except (TypeError, ValueError, BufferError):
        if not hasattr(source, "__dlpack__"):
            raise TypeError(
                f"{type(source).__name__} lends no memory through the buffer protocol or DLPack"
            ) from None
    try:
        return _capsule(source)
    except BufferError as refusal:
        raise InvalidError(f"the array cannot lend its memory: {refusal}") from refusal


def forbid_resizing(source: Any) -> None:
    """PyTorch frees a storage that is resized even while it is lent, unless NumPy has seen it."""
    if _is_torch_tensor(source) and source.is_cpu:
        as_bytes = source.new_empty(0, dtype=sys.modules["torch"].uint8)
        with suppress(RuntimeError):  # NumPy is not installed
            as_bytes.set_(source.untyped_storage()).numpy()


def lend_indices(indices: Any) -> object:
    """The extension reads a list as it is."""
    if type(indices) is list:
        return indices
    return list(indices) if isinstance(indices, (list, tuple, range)) else lend(indices)


def lend_table(rows: Any) -> object:
    if not isinstance(rows, list | tuple):
        return lend(rows)
    rows = rows or [(0, 0, 0)]  # a memoryview cannot have a shape without rows
    widths = set(map(len, rows))
    if widths not in ({3}, {5}):
        raise InvalidError("rows are all (offset, length, region), or all add (stride, count)")
    try:
        cells = array("q", chain.from_iterable(rows))
    except OverflowError:
        raise RangeError("an offset or a length does not fit in 63 bits") from None
    return memoryview(cells).cast("B").cast("q", (len(rows), *widths))
