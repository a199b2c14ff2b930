"""What a subscriber asks of origins: the publisher's ranks, or subscribers of other layouts."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from .._errors import Error, NotFoundError, ProtocolError
from .documents import Manifest, Origin
from .member import Member
from .messages import PUBLISHERS, Card, Cut, GetCut, GetHoldings, Holds, Key
from .plan import Plan, Section

_STRANGERS_S = 1.0
_MOST_STRANGERS = 512

_Result = TypeVar("_Result")


class Answer(NamedTuple):
    section: Section
    card: Card
    manifest: Manifest
    export: str


async def gather(work: Iterable[Awaitable[_Result]]) -> list[_Result]:
    """The first failure cancels the rest."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def ask_for_section(
    member: Member, origin: Origin, section: Section, key: Key, base: Key | None
) -> Answer:
    spans = None
    if section.cut:
        spans = member.share(section.cut)
    request = GetCut(0, key, base, origin.holdings, spans, section.slabs)
    cut, _ = await member.ask(origin.card, request, Cut)
    manifest = Manifest(await member.fetch(cut.manifest, [origin.card]))
    is_right = manifest.base and manifest.base.number == base.number if base else True
    if manifest.slabs != section.slabs or not is_right:
        raise ProtocolError(f"the manifest from {origin.card} is not the one asked for")
    return Answer(section, origin.card, manifest, cut.export)


async def ask_for_version(
    member: Member, plan: Plan, origins: Sequence[Origin], key: Key, base: Key | None
) -> tuple[Manifest, list[Answer]]:
    """With a `base`, of the version that follows it, which may be an earlier one than `key`."""
    parts = await gather(
        ask_for_section(member, origins[section.origin], section, key, base)
        for section in plan.sections
    )
    manifests = [part.manifest for part in parts]
    numbers = {manifest.key.number for manifest in manifests} or {key.number}
    if len(numbers) > 1 or (min(numbers) <= base.number if base else key.number not in numbers):
        raise NotFoundError("the ranks did not all publish the same versions")
    if base and key.number not in numbers:
        await _check_other_ranks(member, plan, origins, base, min(numbers))
    bases = {manifest.base and manifest.base.number for manifest in manifests}
    counts = b"".join(manifest.counts for manifest in manifests)
    digests = b"".join(manifest.digests for manifest in manifests)
    key, common = Key(key.epoch, numbers.pop()), bases.pop() if len(bases) == 1 else None
    if common is not None:
        manifest = Manifest.make(key, plan.holdings, digests, Key(key.epoch, common), counts)
        if is_worth_a_delta(plan, manifest):
            return manifest, parts
    return Manifest.make(key, plan.holdings, digests), parts


async def _check_other_ranks(
    member: Member, plan: Plan, origins: Sequence[Origin], base: Key, number: int
) -> None:
    """A step on the way to a release is a version only if they have published it too."""
    asked = {section.origin for section in plan.sections}
    answers = await gather(
        member.ask(origin.card, GetCut(0, base, base, origin.holdings, None, 0), Cut)
        for rank, origin in enumerate(origins)
        if rank not in asked
    )
    if any(cut.number != number for cut, _ in answers):
        raise NotFoundError("the ranks did not all publish the same versions")


async def find_strangers(member: Member) -> dict[Key, dict[str, Origin]]:
    """For each version, a holder of each other layout."""
    overlay = member.overlay
    cards = {each.card.id: each.card for each in overlay.neighbours.values()}
    for layout in overlay.directory.layouts():
        cards |= {card.id: card for card in overlay.directory.shuffled(layout)[:4]}
    found: dict[Key, dict[str, Origin]] = {}

    async def ask(card: Card) -> None:
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(_STRANGERS_S):
                holds, _ = await member.ask(card, GetHoldings(0), Holds)
            found.setdefault(holds.key, {})[card.layout] = Origin(card, holds.holdings)

    own = (PUBLISHERS, member.card.layout)
    others = [card for card in cards.values() if card.layout not in own]
    await gather(map(ask, others[:_MOST_STRANGERS]))
    return found


def is_worth_a_delta(plan: Plan, manifest: Manifest) -> bool:
    """A snapshot compresses better than a delta does."""
    return manifest.base is not None and 2 * manifest.delta_bytes <= plan.nbytes
