"""The tensor transport "plait" for Ray: an actor reads tensors from the one that made them.

    plait.integrations.ray.register()

    @ray.remote
    class Trainer:
        @ray.method(tensor_transport="plait")
        def weights(self):
            return self.model.state_dict()

Each process has one agent, whose settings are the PLAIT_ variables.
"""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import ray
import torch
from ray.exceptions import RayDirectTransportError
from ray.experimental import (
    CommunicatorMetadata,
    TensorTransportManager,
    TensorTransportMetadata,
    register_tensor_transport,
)
from ray.experimental.rdt.tensor_transport_manager import FetchRequest

from .. import Agent, Error, Grant, Peer, PendingError, Region, Transfer, _arrays
from . import _host_pages

_MOST_IDLE_PEERS = 256


@dataclass
class _Source(TensorTransportMetadata):  # type: ignore[misc]
    """Where an object's tensors are. Whoever holds it can read them, and nothing else."""

    devices: list[str] = field(default_factory=list)
    agent: bytes = field(default=b"", repr=False)
    grant: bytes = field(default=b"", repr=False)

    # Ray hashes it.
    __eq__, __hash__ = object.__eq__, object.__hash__


def _allocate(shape: tuple[int, ...], dtype: Any, device: str) -> Any:
    nbytes = math.prod(shape) * dtype.itemsize
    if device != "cpu" or nbytes < 2 * _host_pages.HUGE_PAGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.frombuffer(_host_pages.allocate(nbytes), dtype=dtype).view(shape)


class _Fetch(FetchRequest):  # type: ignore[misc]
    """The READs of one object. Once it is closed or dropped, nothing more is written."""

    def __init__(self, obj_id: str, tensors: list[Any]) -> None:
        super().__init__(obj_id, tensors)
        self._regions: list[Region] = []
        self._transfers: list[Transfer] = []

    def start(self, agent: Agent, theirs: list[Region]) -> None:
        # A list is in one kind of memory, so each pair of devices has a READ of its own.
        lists: dict[object, tuple[list[Region], list[Region]]] = defaultdict(lambda: ([], []))
        for tensor, remote in zip(self.tensors, theirs, strict=True):
            self._regions.append(local := agent.register(tensor, access="none"))
            into, out_of = lists[local.device, remote.device]
            into.append(local)
            out_of.append(remote)
        for into, out_of in lists.values():
            self._transfers.append(agent.read(into, out_of))

    def wait(self, timeout: float) -> None:
        """A negative timeout is none, as in Ray."""
        deadline = math.inf if timeout < 0 else time.monotonic() + timeout
        for transfer in self._transfers:
            transfer.wait(max(0, deadline - time.monotonic()))

    def cancel(self) -> None:
        for transfer in self._transfers:
            transfer.cancel()

    def close(self) -> None:
        self.cancel()
        while self._regions:
            self._regions.pop().close()

    __del__ = close


def _failure(obj_id: str, cause: Error) -> Exception:
    failure: Exception = RayDirectTransportError(
        f"Plait could not fetch the tensors of object {obj_id}: {type(cause).__name__}: {cause}"
    )
    return failure


class PlaitTensorTransport(TensorTransportManager):  # type: ignore[misc]
    """Ray makes one in each process, and calls it from several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: Agent | None = None
        self._lent: dict[str, tuple[_Source, list[Region], Grant]] = {}
        self._fetches: weakref.WeakValueDictionary[tuple[str, int], _Fetch]
        self._fetches = weakref.WeakValueDictionary()
        # A peer that drops out stays open until its transfers have ended.
        self._peer = lru_cache(_MOST_IDLE_PEERS)(self._connect)

    @property
    def agent(self) -> Agent:
        """Started at its first use, since a driver that only schedules needs none."""
        with self._lock:
            if self._started is None:
                context = ray.get_runtime_context()
                self._started = Agent(f"ray-{context.get_actor_id() or context.get_worker_id()}")
            return self._started

    def _connect(self, metadata: bytes) -> Peer:
        return self.agent.connect(metadata)

    def tensor_transport_backend(self) -> str:
        return "PLAIT"

    @staticmethod
    def is_one_sided() -> bool:
        return True

    @staticmethod
    def can_abort_transport() -> bool:
        return True

    def actor_has_tensor_transport(self, actor: object) -> bool:
        """Ray asks at every call. An actor without Plait fails when Ray registers this there."""
        return True

    def get_communicator_metadata(
        self, src_actor: object, dst_actor: object, backend: str | None = None
    ) -> Any:
        return CommunicatorMetadata()

    def extract_tensor_transport_metadata(self, obj_id: str, rdt_object: list[Any]) -> _Source:
        if not rdt_object:
            return _Source([])
        # A task that is tried again keeps its first result, which some may be reading.
        if lent := self._lent.get(obj_id):
            return lent[0]
        tensors = [_arrays.row_major(tensor) for tensor in rdt_object]
        # A READ cannot wait for our streams, and the task may have used any of them.
        for device in {tensor.device for tensor in tensors if tensor.is_cuda}:
            torch.cuda.synchronize(device)
        agent = self.agent
        regions = [agent.register(tensor, access="none") for tensor in tensors]
        grant = agent.grant(regions, access="read")
        devices = [tensor.device.type for tensor in tensors]
        shapes = [(tensor.shape, tensor.dtype) for tensor in tensors]
        source = _Source(shapes, devices[0], devices, agent.metadata(), grant.export())
        self._lent[obj_id] = source, regions, grant
        return source

    def garbage_collect(self, obj_id: str, tensor_transport_meta: object, tensors: object) -> None:
        if lent := self._lent.pop(obj_id, None):
            _, regions, grant = lent
            grant.close()
            for region in regions:
                region.close()

    def fetch_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: _Source,
        communicator_metadata: object,
        target_buffers: list[Any] | None = None,
    ) -> _Fetch:
        source = tensor_transport_metadata
        described = zip(source.tensor_meta, source.devices, strict=True)
        tensors = target_buffers or [
            _allocate(shape, dtype, device) for (shape, dtype), device in described
        ]
        fetch = _Fetch(obj_id, tensors)
        if not fetch.tensors:
            return fetch
        try:
            fetch.start(self.agent, self._peer(source.agent).import_regions(source.grant))
        except Error as cause:
            fetch.close()
            raise _failure(obj_id, cause) from cause
        with self._lock:
            self._fetches[obj_id, id(fetch)] = fetch
        return fetch

    def wait_fetch_complete(self, fetch_request: _Fetch, timeout: float = -1) -> list[Any]:
        try:
            fetch_request.wait(timeout)
        except PendingError:
            # Ray gives the request up, and the buffers may be the user's.
            raise TimeoutError(f"object {fetch_request.obj_id} took over {timeout} s") from None
        except Error as cause:
            raise _failure(fetch_request.obj_id, cause) from cause
        finally:
            fetch_request.close()
        tensors: list[Any] = fetch_request.tensors
        return tensors

    def recv_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: _Source,
        communicator_metadata: object,
        target_buffers: list[Any] | None = None,
    ) -> list[Any]:
        return self.wait_fetch_complete(
            self.fetch_multiple_tensors(
                obj_id, tensor_transport_metadata, communicator_metadata, target_buffers
            )
        )

    def send_multiple_tensors(self, *_: object, **__: object) -> None:
        raise NotImplementedError("the receiver reads, so Ray asks no sender to send")

    def abort_transport(self, obj_id: str, communicator_metadata: object) -> None:
        with self._lock:
            fetches = list(self._fetches.values())
        for fetch in fetches:
            if fetch.obj_id == obj_id:
                fetch.cancel()


@cache
def register() -> None:
    """Makes `tensor_transport="plait"` known, here and to the actors that this process then makes.

    Call it before the classes that name the transport are defined. A second call does nothing.
    """
    register_tensor_transport("plait", ["cuda", "cpu"], PlaitTensorTransport, torch.Tensor)
