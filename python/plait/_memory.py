"""Regions, lists of pieces of them, and grants."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from operator import index
from typing import TYPE_CHECKING, Literal, SupportsIndex, get_args

from . import _arrays, _dtypes, _native, _shapes
from ._closing import Closable
from ._cuda_streams import Producer
from ._errors import InvalidError, RangeError

if TYPE_CHECKING:
    from ._agent import Agent
    from ._peer import Peer

Access = Literal["read-write", "read", "write", "none"]
_ACCESS: tuple[Access, ...] = get_args(Access)


def access_code(access: Access) -> int:
    if access not in _ACCESS:
        raise InvalidError(f"access is one of {', '.join(_ACCESS)}, not {access!r}")
    return _ACCESS.index(access)


class _Joinable:
    __slots__ = ()

    def _as_pieces(self) -> Pieces:
        raise NotImplementedError

    def __add__(self, other: _Joinable) -> Pieces:
        """These pieces and then the other's; see `plait.join`."""
        if not isinstance(other, _Joinable):
            return NotImplemented
        return join((self._as_pieces(), other._as_pieces()))


class Pieces(_Joinable):
    """An ordered list of byte ranges. It never changes, and serves any number of transfers."""

    __slots__ = ("_handle", "_producers", "_regions")

    def __init__(self, handle: _native.Handle, regions: tuple[Region, ...]) -> None:
        self._handle = handle
        self._regions = regions
        self._producers: tuple[Producer, ...] | None = None

    def _as_pieces(self) -> Pieces:
        return self

    def _find_producers(self) -> tuple[Producer, ...]:
        """Who lent its GPU memory. It is kept, so a list's later posts do not read its regions."""
        if self._producers is None:
            self._producers = tuple(
                {region._producer for region in self._regions if region._producer}
            )
        return self._producers

    @property
    def nbytes(self) -> int:
        """The total of the pieces' lengths."""
        return _native.pieces_bytes(self._handle)

    def select(self, indices: object) -> Pieces:
        """The entries `indices` of this list: its rows, or its blocks."""
        chosen = _native.pieces_select(self._handle, _arrays.lend_indices(indices))
        selection = Pieces(chosen, self._regions)
        selection._producers = self._find_producers()
        return selection

    def __repr__(self) -> str:
        return f"<plait.Pieces of {self.nbytes} bytes>"


class Array(_Joinable):
    """A region seen as an array, from `Region.array`. In a transfer it means its items, row by row.

    Integers, slices, `...` and None index it as they do in NumPy, and give another.
    """

    __slots__ = ("_layout", "_pieces", "_region")

    def __init__(self, region: Region, layout: _shapes.Layout) -> None:
        self._region, self._layout = region, layout
        self._pieces: Pieces | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return tuple(count for count, _ in self._layout.dimensions)

    @property
    def nbytes(self) -> int:
        """The total of its items' sizes."""
        return math.prod(self.shape) * self._layout.itemsize

    def __getitem__(self, key: object) -> Array:
        return Array(self._region, _shapes.select(self._layout, key))

    def _as_pieces(self) -> Pieces:
        """Made at the first use, since a view on the way to another may take many more runs."""
        if self._pieces is None:
            made = _native.pieces_layout(self._region._handle, *self._layout)
            self._pieces = Pieces(made, (self._region,))
        return self._pieces

    def __repr__(self) -> str:
        return f"<plait.Array of shape {self.shape} in {self._region!r}>"


class Region(Closable, _Joinable):
    """Registered memory, from `Agent.register` or from a peer. In a transfer it means all of it.

    `name` is None if it has none. `address` and `device`, a GPU's number or None for host memory,
    are as the owner's process sees them. `access` is what peers may do.
    """

    __slots__ = (
        "_owner",
        "_producer",
        "_registry",
        "access",
        "address",
        "device",
        "name",
        "nbytes",
    )

    def __init__(
        self,
        handle: _native.Handle,
        owner: Agent | Peer,
        registry: set[_native.Handle] | None = None,
    ) -> None:
        self._handle, self._owner, self._registry = handle, owner, registry
        self._producer: Producer | None = None
        name, self.address, self.nbytes, device, access = _native.region_describe(handle)
        self.name = name or None
        self.device = None if device < 0 else device
        self.access = _ACCESS[access]

    def __getitem__(self, byte_range: slice) -> Pieces:
        """`region[start:stop]`, in bytes. A bound past the end is an error, and is not clipped."""
        if not isinstance(byte_range, slice) or byte_range.step not in (None, 1):
            raise TypeError("a region takes [start:stop] in bytes; for a step, use strided()")
        start = 0 if byte_range.start is None else index(byte_range.start)
        stop = self.nbytes if byte_range.stop is None else index(byte_range.stop)
        if start < 0:
            start += self.nbytes
        if stop < 0:
            stop += self.nbytes
        if not 0 <= start <= stop:
            raise RangeError(f"[{byte_range.start}:{byte_range.stop}] is not a range of {self!r}")
        return Pieces(_native.pieces_run(self._handle, start, stop - start, 0, 1), (self,))

    def strided(self, *, offset: int = 0, length: int, stride: int, count: int) -> Pieces:
        """`count` pieces of `length` bytes, each starting `stride` bytes after the one before."""
        return Pieces(_native.pieces_run(self._handle, offset, length, stride, count), (self,))

    def blocks(
        self,
        indices: object,
        size: int,
        *,
        offset: int = 0,
        length: int | None = None,
        stride: int | None = None,
        count: int = 1,
    ) -> Pieces:
        """The blocks `indices` of this region; see `plait.blocks`."""
        return blocks(
            (self,), indices, size, offset=offset, length=length, stride=stride, count=count
        )

    def view(self, array: object, /) -> Pieces:
        """The items of a view of this local region's memory, in the view's row-major order."""
        return Pieces(_native.pieces_view(self._handle, _arrays.lend(array)), (self,))

    def array(
        self,
        shape: Iterable[SupportsIndex] | SupportsIndex,
        dtype: object,
        *,
        offset: int | None = None,
    ) -> Array:
        """This region as a row-major array, to be sliced: `remote.array(shape, 2)[:, 512:1024]`.

        `dtype` is NumPy's or PyTorch's, its name, or its size in bytes. One size may be -1. The
        array must fill the region, unless `offset` says at which byte it starts.
        """
        itemsize = _dtypes.itemsize_of(dtype)
        return Array(self, _shapes.row_major(shape, itemsize, offset, self.nbytes))

    def _as_pieces(self) -> Pieces:
        return self[:]

    def export(self) -> bytes:
        """This local region, for `Peer.import_regions`. Whoever holds it has its `access`."""
        return _native.region_export(self._handle)

    def close(self) -> None:
        """Deregisters a local region. Once this returns, nothing touches the memory through it."""
        self._handle.close()
        if self._producer:
            self._producer.close()
        if self._registry:
            self._registry.discard(self._handle)

    def __repr__(self) -> str:
        where = "host memory" if self.device is None else f"GPU {self.device}"
        return f"<plait.Region {self.name or '(unnamed)'} of {self.nbytes} bytes in {where}>"


def gather(regions: Iterable[Region]) -> tuple[tuple[Region, ...], tuple[_native.Handle, ...]]:
    listed = (regions,) if isinstance(regions, Region) else tuple(regions)
    if not listed:
        raise InvalidError("no regions were given")
    try:
        return listed, tuple([region._handle for region in listed])
    except AttributeError:
        raise TypeError("expected regions, from Agent.register or from a peer") from None


def blocks(
    regions: Iterable[Region],
    indices: object,
    size: int,
    *,
    offset: int = 0,
    length: int | None = None,
    stride: int | None = None,
    count: int = 1,
) -> Pieces:
    """The blocks `indices` of the first region, then the same blocks of the next, and so on.

    Block i starts at byte i * size. `indices` is a list, or an array or CPU tensor of integers.
    With `length`, only `count` pieces of each block move, the first at `offset` and each `stride`
    after the one before: the heads of one tensor-parallel rank, say.
    """
    listed, handles = gather(regions)
    # The library reads 0 as "the default", which a computed 0 must not come to mean.
    if length == 0 or count == 0:
        raise InvalidError("the length and the count of a block's pieces are at least 1")
    if stride is None and count != 1:
        raise InvalidError("a block with several pieces needs their stride")
    if type(indices) is not list:
        indices = _arrays.lend_indices(indices)
    made = _native.pieces_blocks(handles, indices, size, offset, length or 0, stride or 0, count)
    return Pieces(made, listed)


def ranges(regions: Iterable[Region], rows: object) -> Pieces:
    """One entry for each row of an N x 3 integer array or list: (offset, length, region).

    `region` is a position in `regions`, and `offset` counts from that region's start. With N x 5,
    the row goes on with (stride, count) and is a strided run.
    """
    listed, handles = gather(regions)
    return Pieces(_native.pieces_table(handles, _arrays.lend_table(rows)), listed)


Part = Pieces | Region | Array
Side = Part | Sequence[Part]


def join(parts: Iterable[Side]) -> Pieces:
    """One list of the pieces of each part in turn: lists, whole regions or arrays.

    They are all of one agent or one peer, and all in host memory or all on one GPU.
    """
    if isinstance(parts, _Joinable):
        raise TypeError(f"expected a list of parts to join, not one {type(parts).__name__}")
    lists = [as_pieces(part) for part in parts]
    if not lists:
        raise InvalidError("nothing was given to join")
    regions: dict[Region, None] = {}
    # Selections of one list share its regions, which may be many.
    for listed in {id(each._regions): each._regions for each in lists}.values():
        regions.update(dict.fromkeys(listed))
    if len({region._owner for region in regions}) > 1:
        raise InvalidError("a list cannot mix regions of different agents or peers")
    return Pieces(_native.pieces_join(tuple(each._handle for each in lists)), tuple(regions))


def as_pieces(side: Side) -> Pieces:
    if isinstance(side, _Joinable):
        return side._as_pieces()
    if isinstance(side, list | tuple):
        regions = [part for part in side if isinstance(part, Region)]
        if len(regions) < len(side):
            return join(side)
        return ranges(regions, [(0, region.nbytes, i) for i, region in enumerate(regions)])
    raise TypeError(f"expected regions or pieces of them, not {type(side).__name__}; register it")


class Grant(Closable):
    """A key to some regions, from `Agent.grant`. Closing or dropping it revokes it."""

    __slots__ = ("_regions",)

    def __init__(self, handle: _native.Handle, regions: tuple[Region, ...]) -> None:
        self._handle, self._regions = handle, regions

    def export(self) -> bytes:
        """The grant, for `Peer.import_regions`."""
        return _native.grant_export(self._handle)

    def close(self) -> None:
        """Revokes the grant. Once this returns, nothing touches the memory through it."""
        self._handle.close()
        self._regions = ()
