"""Turns what users hold into what the extension borrows: a buffer or a DLPack capsule."""

import sys
from array import array
from contextlib import suppress
from itertools import chain
from typing import Any

from ._errors import InvalidError, RangeError

_DLPACK_CUDA_DEVICES = (2, 13)
_DLPACK_NO_SYNCHRONISATION = -1
_INTEGERS = "a list, array or CPU tensor of integers"


def is_instance(source: object, framework: str, class_name: str) -> bool:
    """Never imports the framework: whoever has one of its objects has done so."""
    return isinstance(source, getattr(sys.modules.get(framework), class_name, ()))


def _is_torch_tensor(source: object) -> bool:
    return is_instance(source, "torch", "Tensor")


def _lies_in_its_storage(tensor: Any) -> bool:
    """PyTorch exports a tensor's shape and address without looking."""
    storage = tensor.untyped_storage()
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    return bool((last + 1) * tensor.element_size() <= storage.nbytes() and storage.data_ptr())


def check_tensor(tensor: Any) -> None:
    """Refuses one that has no strided memory of its own to read."""
    if is_instance(tensor, "torch.distributed.tensor", "DTensor"):
        raise InvalidError(
            "a DTensor has no memory of its own: use its .to_local() for this rank's shard, or "
            "give the state dict to plait.Publisher, which reshards it"
        )
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested or tensor.is_quantized:
        raise InvalidError("a sparse, nested or quantized tensor has no strided layout")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise InvalidError(f"the tensor is on {tensor.device}, in neither host nor CUDA memory")
    if tensor.numel() and not _lies_in_its_storage(tensor):
        raise InvalidError("the tensor's storage was freed or shrunk, or it has none of its own")


def row_major(tensor: Any) -> Any:
    """The tensor's own memory if that holds its values in row-major order, and else a copy."""
    check_tensor(tensor)
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _torch_capsule(tensor: Any) -> object:
    """Tensor.__dlpack__ refuses parameters, and tensors that are not on the current GPU."""
    torch = sys.modules["torch"]
    check_tensor(tensor)
    if tensor.is_conj() or tensor.is_neg():
        raise InvalidError("the tensor's conjugation or negation is not in its memory; resolve it")
    if tensor.is_floating_point() and tensor.element_size() == 1:
        # Older releases cannot export FP8, and as integers it would pass for indices.
        tensor = tensor.view(torch.bool)
    return torch.utils.dlpack.to_dlpack(tensor.detach())


def export_capsule(source: Any, **stream: int) -> object:
    try:
        return source.__dlpack__(max_version=(1, 0), copy=False, **stream)
    except TypeError:
        return source.__dlpack__(**stream)


def _capsule(source: Any) -> object:
    if is_instance(source, "jax", "Array"):
        # JAX shows no stream, but an array never changes once it has been computed.
        return export_capsule(source.block_until_ready())
    if source.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES:
        return export_capsule(source, stream=_DLPACK_NO_SYNCHRONISATION)
    return export_capsule(source)


def lend(source: Any, wanted: str = "an object with the buffer protocol or DLPack") -> object:
    """The memory of `source`, never a copy."""
    export = _torch_capsule if _is_torch_tensor(source) else _capsule
    if export is _capsule:
        try:
            return memoryview(source)
        except (TypeError, ValueError, BufferError) as refusal:
            if not hasattr(source, "__dlpack__"):
                raise TypeError(f"expected {wanted}, not {type(source).__name__}") from refusal
    try:
        return export(source)
    except (BufferError, RuntimeError) as refusal:
        raise InvalidError(f"the array cannot lend its memory: {refusal}") from refusal


def forbid_resizing(source: Any) -> None:
    """PyTorch frees a storage that is resized even while it is lent, unless NumPy has seen it."""
    if _is_torch_tensor(source) and source.is_cpu and source.numel():
        as_bytes = source.new_empty(0, dtype=sys.modules["torch"].uint8)
        with suppress(RuntimeError):  # NumPy is not installed
            as_bytes.set_(source.untyped_storage()).numpy()


def lend_indices(indices: Any) -> object:
    """The extension reads a list as it is."""
    if type(indices) is list:
        return indices
    if isinstance(indices, list | tuple | range):
        return list(indices)
    return lend(indices, _INTEGERS)


def lend_table(rows: Any) -> object:
    if not isinstance(rows, list | tuple):
        return lend(rows, _INTEGERS)
    rows = rows or [(0, 0, 0)]  # a memoryview cannot have a shape without rows
    widths = set(map(len, rows))
    if widths not in ({3}, {5}):
        raise InvalidError("rows are all (offset, length, region), or all add (stride, count)")
    try:
        cells = array("q", chain.from_iterable(rows))
    except OverflowError:
        raise RangeError("an offset or a length does not fit in 63 bits") from None
    return memoryview(cells).cast("B").cast("q", (len(rows), *widths))
