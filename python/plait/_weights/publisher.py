"""The user's side of publishing weights."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from .. import _dtypes, _waiting
from .._errors import InvalidError
from .documents import MAX_RANKS
from .member import checked_rank, checked_version
from .seeds import Seed
from .slabs import Slabs
from .sources import Sources
from .tasks import Deadline
from .tensors import Tensors
from .trainer import Trainer

if TYPE_CHECKING:
    from .._agent import Agent


_BFLOAT16 = ("bfloat16", "bf16")


def _distributed() -> Any:
    """torch.distributed, if the program has started it."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


class Publisher:
    """One trainer rank's part in publishing weights as `name`.

    `rank` and `ranks` are torch.distributed's by default, and the ranks then find each other. If
    they are given, the others need a member's address in `seeds`. `ranks=1` is this process alone.
    With `dtype="bfloat16"`, float32 tensors are cast to that, except those named in `uncast`.
    """

    def __init__(
        self,
        agent: Agent,
        name: str,
        seeds: Seed | Iterable[Seed] = (),
        *,
        rank: int | None = None,
        ranks: int | None = None,
        dtype: object = None,
        uncast: Iterable[str] = (),
    ) -> None:
        store = None
        if rank is None and ranks is None and (distributed := _distributed()):
            rank, ranks = distributed.get_rank(), distributed.get_world_size()
            store = distributed.distributed_c10d._get_default_store()
        elif rank is None and ranks not in (None, 1):
            raise InvalidError(f"say which of the {ranks} ranks this is")
        place = checked_rank(rank or 0, 1 if ranks is None else ranks, MAX_RANKS)
        self._casts = dtype is not None
        if self._casts and getattr(dtype, "__name__", _dtypes.name_of(dtype)) not in _BFLOAT16:
            raise InvalidError(f"weights can be cast to bfloat16, but not to {dtype}")
        self._uncast = frozenset([uncast] if isinstance(uncast, str) else uncast)
        self.name = name
        self.version: int | None = None  # the latest that this rank has published
        self._sources: Sources | None = None
        self._lock = threading.Lock()
        self._trainer = Trainer(agent, name, seeds, Slabs(), place, store)
        self._trainer.start()
        weakref.finalize(self, self._trainer.close, wait=False)

    def publish(self, tensors: Mapping[str, object], version: int | None = None) -> int:
        """Takes this rank's part of a version, and returns its number: by default, the next.

        It follows the work on the current CUDA streams. The tensors may change again once it has
        returned. It waits neither for the other ranks nor for the network.
        """
        trainer = self._trainer
        trainer.tasks.check()
        with self._lock:
            number = 1 + (self.version or 0) if version is None else checked_version(version)
            if self.version is not None and number <= self.version:
                raise InvalidError(f"version {number} does not come after {self.version}")
            read = Tensors(tensors, writes=False)
            if not self._sources or self._sources.parts != read.parts:
                self._sources = Sources(read.parts, self._casts, self._uncast)
            sources = self._sources
            trainer.slabs.wait_for(read.streams())

            async def publish() -> None:
                await trainer.publish(sources, number)
                self.version = number

            trainer.tasks.call(publish, lambda: None)
            return number

    def flush(self, timeout: float | None = None) -> None:
        """Returns once the latest version would outlive this process.

        That is when a subscriber holds it whole, and one of each layout that rank 0 has met. After
        `timeout` it raises `PendingError`.
        """
        trainer = self._trainer
        deadline = Deadline(trainer.tasks, _waiting.deadline_after(timeout))
        trainer.tasks.call(partial(trainer.flush, deadline), deadline.hurry)

    def _expect_subscribers(self, expects: bool) -> None:
        trainer = self._trainer
        trainer.tasks.call(partial(trainer.expect_subscribers, expects), lambda: None)

    def close(self) -> None:
        """Leaves the others, and frees the host memory. Subscribers still serve what they have."""
        self._trainer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<plait.Publisher of {self.name!r} at version {self.version}>"
