"""The user's side of receiving weights."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Self

from .. import _waiting
from .._errors import InvalidError, StaleError
from .directory import MAX_GROUP_RANKS
from .hub import log
from .member import checked_name, checked_rank, checked_version
from .messages import GROUP_PREFIX
from .plan import Wants
from .replica import Handed, Replica
from .seeds import Seed
from .shards import Shape
from .slabs import Slabs
from .tasks import Deadline
from .tensors import Tensors

if TYPE_CHECKING:
    from .._agent import Agent

Allocate = Callable[[str, str, Shape], object]

_PROGRESS_S, _LOG_S = 0.5, 5.0


@dataclass(frozen=True)
class Progress:
    """How far a version has come. The bytes are as in memory, before compression."""

    version: int
    received_bytes: int  # and checked
    total_bytes: int
    is_delta: bool
    sources: int


class Update:
    """A version that is in host memory and checked, but not yet in the tensors.

    `nbytes` is what crossed the network since the update before it. `is_delta` says that the
    tensors will be patched, and not written whole. While it is held, no newer one takes its place.
    """

    def __init__(self, subscriber: Subscriber, handed: Handed) -> None:
        self.version, self.nbytes, self.is_delta = handed.key.number, handed.nbytes, handed.is_delta
        self._subscriber, self._handed = subscriber, handed
        replica = subscriber._replica
        let_go = partial(replica.let_go, handed, for_good=False)
        self._dropped = weakref.finalize(self, replica.tasks.soon, let_go)

    def commit(self, timeout: float | None = 30) -> None:
        """Makes the tensors hold this version. After a failure they are as they were.

        It first waits for the work on the current CUDA streams, and every stream sees the result.
        In a group, `timeout` limits the wait for the other ranks to call it too.
        """
        if not self._dropped.alive:
            raise StaleError(f"the update to version {self.version} was discarded")
        self._subscriber._commit(self._handed, timeout)

    def discard(self) -> None:
        """Passes over this version, for the whole group."""
        if self._dropped.detach():
            replica = self._subscriber._replica
            replica.tasks.soon(partial(replica.let_go, self._handed, for_good=True))

    def __repr__(self) -> str:
        return f"<plait.Update to version {self.version}>"


class Subscriber:
    """Receives the weights that are published as `name`, and serves them to other subscribers.

    `tensors` maps the names that it wants to arrays, tensors, DTensors or `Shard`s. Or it is a
    function of (name, element type, shape) that makes each tensor, and all of them are wanted.
    `seeds` are addresses or metadata of any members' agents, or "etcd".

    The `ranks` subscribers that name one `group` commit the same version or none. With `in_place`,
    the first version is written to the tensors as it comes, so they must not be in use until then.
    """

    def __init__(
        self,
        agent: Agent,
        name: str,
        tensors: Mapping[str, object] | Allocate,
        seeds: Seed | Iterable[Seed] = (),
        *,
        group: str | None = None,
        rank: int = 0,
        ranks: int = 1,
        in_place: bool = False,
    ) -> None:
        rank, ranks = checked_rank(rank, ranks, MAX_GROUP_RANKS)
        if group is not None:
            group = GROUP_PREFIX + checked_name(group, "a group") if ranks > 1 else None
        elif ranks > 1:
            raise InvalidError(f"the {ranks} ranks need the name of their group")
        self.name = name
        self._slabs, self._allocate = Slabs(), None
        self._wants: Wants | None = None
        read = None
        if isinstance(tensors, Mapping) or not callable(tensors) or hasattr(tensors, "state_dict"):
            self.tensors: Mapping[str, Any] = tensors  # type: ignore[assignment]
            read = self._read(self.tensors)
        else:
            self.tensors, self._allocate = {}, tensors
        self._replica = Replica(agent, name, seeds, self._slabs, read, (group, rank, ranks))
        if in_place and read:
            read.hold_storages()
            self._replica.in_place = read
        self._replica.start()
        weakref.finalize(self, self._replica.close, wait=False)

    @property
    def version(self) -> int | None:
        """The one that the tensors hold, or None before the first commit."""
        committed = self._replica.committed
        return None if committed is None else committed.number

    def progress(self) -> Progress | None:
        """Of the version that is on its way, if any is."""
        if not (download := self._replica.follower.download):
            return None
        return Progress(
            download.step.key.number,
            download.received_bytes,
            download.total_bytes,
            download.copy is None,
            len(download.schedule.sources),
        )

    def wait(
        self,
        timeout: float | None = None,
        *,
        version: int | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> Update:
        """The newest version that is here, and has not been returned before.

        With `version`, one with that number or a higher one. `progress` is called twice a second
        while one comes. After `timeout` it raises `PendingError`, and the loading goes on.
        """
        replica, least = self._replica, 0 if version is None else checked_version(version)
        deadline = Deadline(replica.tasks, _waiting.deadline_after(timeout))
        newest = release.key if (release := replica.overlay.release) else None
        handed: list[Update] = []
        logged_at = time.monotonic()

        async def turn() -> None:
            if found := await replica.wait(least, newest, deadline, time.monotonic() + _PROGRESS_S):
                handed.append(Update(self, found))

        while True:
            try:
                replica.tasks.call(turn, deadline.hurry)
            except BaseException:
                if handed:
                    replica.tasks.soon(partial(replica.take_back, handed.pop()._handed.key))
                raise
            if handed:
                return handed.pop()
            if (now := self.progress()) and progress:
                progress(now)
            if now and time.monotonic() - logged_at > _LOG_S:
                logged_at = time.monotonic()
                log.info("weights %r: %s", self.name, now)

    def _read(self, mapping: Mapping[str, object]) -> Tensors:
        """Returns once the tensors are the caller's to write."""
        tensors = Tensors(mapping, writes=True)
        self._slabs.open(tensors.devices())
        self._slabs.wait_for(tensors.streams())
        return tensors

    def _allocated(self, allocate: Allocate, wants: Wants) -> Mapping[str, Any]:
        if wants == self._wants:
            return self.tensors
        return {name: allocate(name, *box[:2]) for name, box in zip(*wants, strict=True)}

    def _commit(self, handed: Handed, timeout: float | None) -> None:
        replica, wants, mapping = self._replica, handed.plan.wants, self.tensors
        deadline = Deadline(replica.tasks, _waiting.deadline_after(timeout))
        replica.tasks.check()
        try:
            if self._allocate:
                mapping = self._allocated(self._allocate, wants)
            tensors = self._read(mapping)
            _check_unchanged(wants, Wants.of(tensors.parts))
        except BaseException:
            replica.tasks.soon(partial(replica.refuse, handed.key))
            raise

        async def commit() -> None:
            await replica.commit(handed.key, tensors.parts, deadline)
            self.tensors, self._wants = mapping, wants

        replica.tasks.call(commit, deadline.hurry)

    def close(self) -> None:
        """Leaves the others, and frees the host memory. The tensors keep what they hold."""
        self._replica.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<plait.Subscriber of {self.name!r} at version {self.version}>"


def _check_unchanged(before: Wants, now: Wants) -> None:
    if before != now:
        pairs = zip_longest(zip(*before, strict=True), zip(*now, strict=True))
        name = next(min(each[0] for each in pair if each) for pair in pairs if pair[0] != pair[1])
        raise InvalidError(
            f"tensor {name!r} is not of the shape and element type that were subscribed to"
        )
