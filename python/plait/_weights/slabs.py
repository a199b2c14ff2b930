"""The library's calls on slabs, spread over threads and a GPU's workspaces. Each call blocks."""

from __future__ import annotations

import mmap
import threading
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from queue import SimpleQueue
from typing import Any, NamedTuple

from .. import _native
from .._errors import NoMemoryError
from .pool import Pool
from .spans import DIGEST_BYTES, SLAB_BYTES, Range, Spans, slabs_in
from .tensors import HOST

_MOST_THREADS = 16
# Enough to keep PCIe busy while each waits for a kernel or copies a result.
_WORKSPACES = 4
_FEWEST_TASK_SLABS, _MOST_TASK_SLABS = 32, 1024
_TASKS_PER_THREAD = 4
# A delta of up to this size is kept even if it is larger than its share of the snapshot, so that a
# rank with a few small tensors does not make a whole version of every step.
_SMALL_DELTA_BYTES = 4 << 20

_Results = Generator[tuple[Range, Any], None, None]


def _no_memory(size: int, refusal: OSError) -> NoMemoryError:
    return NoMemoryError(f"no {size} bytes of host memory for weights: {refusal}")


def allocate(size: int) -> mmap.mmap:
    """Zeros. A child of a fork gets none of it, since pinned pages would all be copied for it."""
    try:
        memory = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as refusal:
        raise _no_memory(size, refusal) from None
    memory.madvise(mmap.MADV_DONTFORK)
    with suppress(OSError):  # the kernel has no huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class Memory(NamedTuple):
    device: int
    spans: Spans
    ranges: list[Range]


class Snapshot:
    def __init__(self, slabs: int) -> None:
        self.bytes = allocate(slabs * SLAB_BYTES)
        self.pinned_by: int | None = None
        self.resize(slabs)

    def resize(self, slabs: int) -> None:
        try:
            self.bytes.resize(max(slabs * SLAB_BYTES, 1))
        except OSError as refusal:
            raise _no_memory(slabs * SLAB_BYTES, refusal) from None
        address, self.slabs = _native.array_describe(self.bytes)[0], slabs
        self.memory = Memory(HOST, Spans.of_one(address, slabs * SLAB_BYTES), [(0, slabs)])


class Delta(NamedTuple):
    starts: array[int]
    changes: memoryview


class Found(NamedTuple):
    digests: bytearray
    counts: bytes = b""
    changes: memoryview | None = None  # unless there are too many


def differing(digests: bytes | bytearray, expected: bytes, ranges: list[Range]) -> list[Range]:
    def differs(first: int, count: int = 1) -> bool:
        part = slice(first * DIGEST_BYTES, (first + count) * DIGEST_BYTES)
        return digests[part] != expected[part]

    found = []
    for first, count in ranges:
        if differs(first, count):
            for is_wrong, run in groupby(range(first, first + count), differs):
                if is_wrong:
                    slabs = list(run)
                    found.append((slabs[0], len(slabs)))
    return found


class _Device:
    def __init__(self, device: int) -> None:
        self.idle: SimpleQueue[_native.Handle | None] = SimpleQueue()
        self.workspaces = []
        self.threads = min(_native.cpu_count(), _MOST_THREADS)
        if device != HOST:
            self.threads = _WORKSPACES
            self.workspaces = [_native.workspace_create(device) for _ in range(_WORKSPACES)]
        for workspace in self.workspaces:
            self.idle.put(workspace)
        self.pool = Pool(self.threads, "plait-slabs")

    @contextmanager
    def workspace(self) -> Iterator[_native.Handle | None]:
        if not self.workspaces:
            yield None
            return
        workspace = self.idle.get()
        try:
            yield workspace
        finally:
            self.idle.put(workspace)

    def map(self, work: Callable[[Range], Any], ranges: list[Range]) -> _Results:
        """Results in order. Once it is closed or has failed, none of the work still runs."""
        total = sum(count for _, count in ranges)
        size = total // (self.threads * _TASKS_PER_THREAD)
        size = max(_FEWEST_TASK_SLABS, min(size, _MOST_TASK_SLABS))
        tasks = [
            (start, min(size, first + count - start))
            for first, count in ranges
            for start in range(first, first + count, size)
        ]
        if total <= size:
            yield from ((task, work(task)) for task in tasks)
            return
        # A few ahead and no more, since each result may be large.
        running: list[Future[Any]] = []
        try:
            for position, task in enumerate(tasks):
                ahead = tasks[position + len(running) : position + 2 * self.threads]
                running += [self.pool.submit(work, each) for each in ahead]
                result = running[0].result()
                del running[0]
                yield task, result
        finally:
            wait([future for future in running if not future.cancel()])


class Slabs:
    def __init__(self) -> None:
        self._devices: dict[int, _Device] = {}
        self._lock = threading.Lock()

    def _device(self, device: int) -> _Device:
        with self._lock:
            if device not in self._devices:
                self._devices[device] = _Device(device)
            return self._devices[device]

    def open(self, devices: Iterable[int]) -> None:
        """Allocates on each GPU now, rather than while a model is serving."""
        for device in devices:
            self._device(device)

    def close(self) -> None:
        for device in self._devices.values():
            device.pool.shutdown()
            for workspace in device.workspaces:
                workspace.close()

    def wait_for(self, streams: Iterable[tuple[int, int]]) -> None:
        for device, stream in streams:
            _native.workspace_wait(self._device(device).workspaces[0], stream)

    def pin(self, snapshot: Snapshot, device: int, *, is_blank: bool) -> None:
        if snapshot.pinned_by is None:
            if is_blank:  # zeroing it first spreads the faults of its pages over the threads
                self.zero(snapshot, (0, snapshot.slabs))
            _native.workspace_pin(self._device(device).workspaces[0], snapshot.bytes, True)
            snapshot.pinned_by = device

    def unpin(self, snapshot: Snapshot) -> None:
        if (device := snapshot.pinned_by) is not None:
            snapshot.pinned_by = None
            _native.workspace_pin(self._device(device).workspaces[0], snapshot.bytes, False)

    def _results(
        self,
        call: str,
        memory: Memory,
        snapshot: mmap.mmap | None = None,
        pinned: bool = False,
        digests: bytearray | None = None,
        delta: Delta | None = None,
    ) -> _Results:
        device, table = self._device(memory.device), memory.spans.table
        starts, changes = delta or (None, None)

        def work(task: Range) -> Any:
            with device.workspace() as workspace:
                return _native.slabs_run(
                    call, workspace, table, *task, snapshot, pinned, digests, starts, changes
                )

        return device.map(work, memory.ranges)

    def _run(self, *arguments: Any, **keywords: Any) -> None:
        for _ in self._results(*arguments, **keywords):
            pass

    def save(self, memories: list[Memory], snapshot: Snapshot) -> bytearray:
        digests = bytearray(snapshot.slabs * DIGEST_BYTES)
        for memory in memories:
            self._run("save", memory, snapshot.bytes, snapshot.pinned_by is not None, digests)
        return digests

    def zero(self, snapshot: Snapshot, slabs: Range) -> None:
        self.save([Memory(HOST, Spans(), [slabs])], snapshot)

    def load(self, memory: Memory, snapshot: Snapshot) -> None:
        self._run("load", memory, snapshot.bytes, snapshot.pinned_by is not None)

    def apply(self, memory: Memory, delta: Delta) -> None:
        self._run("apply", memory, delta=delta)

    def digest(self, memory: Memory, slabs: int) -> bytearray:
        digests = bytearray(slabs * DIGEST_BYTES)
        self._run("save", memory, digests=digests)
        return digests

    def digest_bytes(self, snapshot: Snapshot, offset: int, size: int) -> bytearray:
        return self.cut(snapshot, Spans.of_one(offset, size), slabs_in(size), None).digests

    @staticmethod
    def digest_into(digests: bytearray, snapshot: Snapshot, slabs: Range) -> None:
        """This and the next are for one block, so they keep to the calling thread."""
        table = snapshot.memory.spans.table
        _native.slabs_run("save", None, table, *slabs, None, False, digests, None, None)

    @staticmethod
    def predict_into(digests: bytearray, base: Snapshot, slabs: Range, delta: Delta) -> None:
        _native.slabs_run("predict", None, None, *slabs, base.bytes, False, digests, *delta)

    def find(self, memories: list[Memory], base: Snapshot) -> Found:
        """With too many changes it stops early, and the digests are not to be used."""
        found = _Collector(base.slabs)
        for memory in memories:
            results = self._results(
                "find", memory, base.bytes, base.pinned_by is not None, found.digests
            )
            with closing(results):
                if not all(found.add(task, *result) for task, result in results):
                    break
        return found.result()

    def cut(self, source: Snapshot, spans: Spans, slabs: int, delta: Delta | None) -> Found:
        found, memory = _Collector(slabs), Memory(HOST, spans, [(0, slabs)])
        for task, result in self._results("cut", memory, source.bytes, False, found.digests, delta):
            if delta:
                found.add(task, *result)
        return found.result() if delta else Found(found.digests)


class _Collector:
    """Joins the changes of ranges that come in order, up to a quarter of the snapshot's size."""

    def __init__(self, slabs: int) -> None:
        size = slabs * SLAB_BYTES
        self.digests = bytearray(slabs * DIGEST_BYTES)
        self._counts = bytearray(slabs * 4)
        self._room = max(size // 4, min(2 * size, _SMALL_DELTA_BYTES))
        self._changes = allocate(self._room)
        self._used = 0

    def add(self, task: Range, counts: bytes, changes: bytes) -> bool:
        start, self._used = self._used, self._used + len(changes)
        if self._used > self._room:
            return False
        self._counts[4 * task[0] : 4 * task[0] + len(counts)] = counts
        self._changes[start : self._used] = changes
        return True

    def result(self) -> Found:
        if self._used > self._room:
            return Found(self.digests)
        return Found(self.digests, bytes(self._counts), memoryview(self._changes)[: self._used])
