"""Host memory for large tensors that arrive. Clearing fresh pages takes as long as filling them."""

import mmap
import weakref
from collections import deque
from contextlib import suppress

HUGE_PAGE_BYTES = 2 << 20
_MOST_SPARE_BYTES = 2 << 30

# The oldest first. Finalizers add to it from any thread at any time, so it has no lock.
_spares: deque[mmap.mmap] = deque()


def _keep(pages: mmap.mmap) -> None:
    # The kernel takes them back if it runs short, and until then they need no clearing.
    pages.madvise(mmap.MADV_FREE)
    _spares.append(pages)
    excess = sum(map(len, _spares.copy())) - _MOST_SPARE_BYTES
    with suppress(IndexError):
        while excess > 0:
            excess -= len(_spares.popleft())


def _take(size: int) -> mmap.mmap:
    for pages in reversed(_spares.copy()):
        if len(pages) == size:
            with suppress(ValueError):  # another thread was first
                _spares.remove(pages)
                return pages
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # the kernel has no huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def allocate(nbytes: int) -> memoryview:
    """The caller writes all of it before reading any, and refers to it only through this object."""
    pages = _take(-(-nbytes // HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES)
    view = memoryview(pages)[:nbytes]
    weakref.finalize(view, _keep, pages).atexit = False
    return view
