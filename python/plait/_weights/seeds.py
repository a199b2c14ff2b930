"""How a member first meets others: at their agents' addresses, or through etcd."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from .._errors import AuthError, Error, InvalidError, LimitError, NotFoundError, ProtocolError
from . import messages
from .documents import hash_of
from .hub import log, sign_of

if TYPE_CHECKING:
    from .member import Member

Seed = str | bytes
ETCD = "etcd"

_MOST_SEEDS = 64
_ETCD_SEEDS = 3
_CONNECT_S = 3.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 1.0
_ROUTINE_S = 30.0  # then any member asks again, which mends a partition


def read_seeds(seeds: Seed | Iterable[Seed]) -> list[Seed]:
    found: list[Seed] = []
    given: Iterable[object] = [seeds]
    if isinstance(seeds, Iterable) and not isinstance(seeds, str | bytes | bytearray | memoryview):
        given = seeds
    for seed in given:
        if isinstance(seed, str):
            found += [seed] if "://" in seed else filter(None, re.split(r"[\s,;]+", seed))
        elif isinstance(seed, bytes | bytearray | memoryview):
            found.append(bytes(seed))
        else:
            raise TypeError(f'a seed is "HOST:PORT", "etcd" or an agent\'s metadata, not {seed!r}')
    if len(found) > _MOST_SEEDS:
        raise LimitError(f"{len(found)} seeds are more than the {_MOST_SEEDS} allowed")
    return list(dict.fromkeys(found))


def _is_hopeless(seed: Seed, failure: Error | None) -> bool:
    """An address may yet get another owner, but metadata stays as it is."""
    if isinstance(failure, ProtocolError):
        return isinstance(seed, bytes)
    return isinstance(failure, AuthError | InvalidError)


class Seeds:
    def __init__(self, member: Member, seeds: list[Seed]) -> None:
        self.seeds = seeds
        self._member, self._agent = member, member.hub.agent
        self._failures: dict[Seed, Error] = {}

    def start(self) -> None:
        for seed in self.seeds:
            self._member.tasks.spawn(self._keep_asking(seed))

    def hopeless(self) -> Error | None:
        """The first seed's failure, if all have one that waiting will not mend."""
        failures = [self._failures.get(seed) for seed in self.seeds]
        if failures and all(map(_is_hopeless, self.seeds, failures)):
            return failures[0]
        return None

    def explain(self) -> str:
        if not self.seeds:
            return "it has no seeds, and no member has come to it"
        return "; ".join(map(str, self._failures.values())) or "no seed has answered"

    async def _keep_asking(self, seed: Seed) -> None:
        member, pause_s = self._member, _FIRST_PAUSE_S
        while True:
            try:
                await (self._ask_etcd() if seed == ETCD else self._greet(seed))
                self._failures.pop(seed, None)
            except Error as failure:
                name = repr(seed) if isinstance(seed, str) else "with metadata"
                is_news = not _is_hopeless(seed, self._failures.get(seed))
                self._failures[seed] = type(failure)(f"the seed {name}: {failure}")
                if is_news and _is_hopeless(seed, failure):  # a publisher may never flush
                    log.warning("weights %r: %s", member.channel, self._failures[seed])
                member.tasks.wake()
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            routine = time.monotonic() + _ROUTINE_S * (1 + member.chance.random())
            while seed not in self._failures and not member.overlay.is_lonely():
                if time.monotonic() >= routine:
                    break
                await member.tasks.changed(routine)
                await asyncio.sleep(_FIRST_PAUSE_S)  # changes come in bursts
                pause_s = _FIRST_PAUSE_S

    async def _greet(self, seed: Seed, timeout_s: float = _CONNECT_S) -> None:
        member = self._member
        with await self._agent.connect_async(seed, timeout=timeout_s) as peer:
            if isinstance(seed, bytes):
                await peer.refresh_async(timeout=timeout_s)
            try:
                peer.region(sign_of(member.channel))
            except NotFoundError:
                raise NotFoundError(
                    f"its agent has no publisher or subscriber of {member.channel!r}"
                ) from None
            hello = messages.encode(member.channel, member.card.id, None, member.overlay.hello())
            await member.hub.notify(peer, hello)

    async def _ask_etcd(self) -> None:
        """All try the agents in one order, so that the ranks of a group meet at the same ones."""
        agent, channel = self._agent, self._member.channel
        offload = self._member.tasks.offload
        await offload(partial(agent.publish, ETCD, timeout=_CONNECT_S))
        names = set(await offload(partial(agent.names, timeout=_CONNECT_S))) - {agent.name}
        greeted = 0
        for name in sorted(names, key=lambda name: hash_of(f"{channel} {name}".encode())):
            try:
                await self._greet(f"name://{name}", timeout_s=1)
            except Error:
                continue
            if (greeted := greeted + 1) == _ETCD_SEEDS:
                return
        if not greeted:
            raise NotFoundError(f"no other agent there has a member of {channel!r}")
