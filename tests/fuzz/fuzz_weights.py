"""What members of a swarm send each other: messages, holdings, rosters and manifests.

The first byte picks the kind. The rest is either the bytes themselves, or edits to the fields of a
sound one, which get past JSON's syntax. Only Plait's own errors may come of it, and a plan that is
made of holdings must stay inside both snapshots and fill each tensor exactly once.
"""

import json
import os
import random
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["plait"]):
    import plait
    from plait._weights import documents, messages
    from plait._weights.agreement import Agreement, Rank
    from plait._weights.messages import Ballot, Card, Key, Offer, Release, Round, State
    from plait._weights.overlay import Overlay
    from plait._weights.plan import Plan, Wants
    from plait._weights.sources import Sources
    from plait._weights.spans import SLAB_BYTES
    from plait._weights.swarm import Swarm
    from plait._weights.targets import Targets
    from plait._weights.tensors import Tensors

ODD_VALUES = [None, True, "", "\ud800", "zz", [], [[]], {}, -1, 0.5, 2**31, 2**62, 2**64, "uint8"]
KEY = Key(1, 2)
CARD = Card(7, "peer", "00", 5, "layout", "group", 0, 2)
RELEASE = Release(KEY, "roster", CARD._replace(id=8, layout=messages.PUBLISHERS))
OFFER = Offer(KEY, Key(1, 1), "plan", "manifest", "0a", "0b", 3)
BALLOT = Ballot(None, None, 0, 9, "locked", Round(9, KEY, (7, 1), "lock"))
GOSSIP = [
    messages.Hello(CARD, RELEASE, True),
    messages.Welcome(CARD, RELEASE, True, (CARD._replace(id=9),), (CARD._replace(id=10),)),
    State(RELEASE, KEY, KEY, False, (OFFER,), BALLOT),
    messages.Have(3, "0f", "f0"),
    messages.Heartbeat(4),
    messages.GetCut(1, KEY, None, "holdings", "spans", 2),
]


def array(*shape):
    memory = bytearray(2 * shape[0] * shape[1])
    return memoryview(memory).cast("H", shape)


def published(rank):
    shard = plait.Shard(array(4, 6), 0, rank, 2)
    return Sources(Tensors({"a": shard, "b": array(2, 2)}, writes=False).parts, False, ()).holdings


WANTED = Tensors({"a": plait.Shard(array(8, 3), 1, 1, 2), "b": array(2, 2)}, writes=True)
OTHER_RANK = documents.Holdings(published(1))


def take_message(data):
    envelope, message, _ = messages.decode(data)
    if not isinstance(message, messages.Gossip):
        return
    chance = random.Random(0)
    own = CARD._replace(id=1, rank=1)
    overlay = Overlay(
        own, lambda *sent: messages.encode("", 1, 0, sent[1]), lambda _: State(), chance
    )
    for each in (GOSSIP[0], GOSSIP[2], GOSSIP[3]):
        overlay.receive(CARD.id, each, 0)
    overlay.receive(envelope.sender, message, 1)
    overlay.tick(2)
    swarm = Swarm(overlay, OFFER, False, 8, chance)
    swarm.update_all()
    assert all(block < 8 for _, block in swarm.schedule.next_reads(2))
    swarm.announce(2)
    ranks = {
        rank: Rank(each.card.id, each.state.holds, each.state.ballot)
        for rank, each in overlay.siblings().items()
        if each.state.ballot
    }
    Agreement(1, 1, 2, chance).advance(KEY, ranks)


def take_holdings(data):
    origins = [documents.Holdings(documents.Document(data)), OTHER_RANK]
    plan = Plan(Wants.of(WANTED.parts), origins)
    assert sum(overlap.nbytes for _, _, overlap in plan.pieces) == WANTED.parts.nbytes()
    assert plan.slabs < 200
    for section in plan.sections:
        for _, address, length, stride, count in (
            section.spans.runs(0, 2**62) if section.spans else ()
        ):
            assert address + (count - 1) * stride + length <= origins[section.origin].nbytes
    tensors = [(at, at + kind.nbytes) for at, kind in zip(*WANTED.parts[1:], strict=True)]
    for memory in Targets(plan, WANTED.parts).memories:
        for offset, address, length, stride, count in memory.spans.runs(0, 2**62):
            end = address + (count - 1) * stride + length
            assert any(first <= address and end <= last for first, last in tensors)
            assert offset + length * count <= plan.slabs * SLAB_BYTES
    documents.Holdings(plan.own_holdings)


def take_manifest(data):
    manifest = documents.Manifest(documents.Document(data))
    assert len(manifest.digests) == 16 * manifest.slabs
    assert manifest.delta_bytes <= 2 * manifest.slabs * SLAB_BYTES


def take_roster(data):
    assert documents.read_roster(documents.Document(data))


SOUND = [
    *((take_message, messages.encode("policy", CARD.id, 1, message)) for message in GOSSIP),
    *[(take_holdings, published(0).data)] * 4,
    (take_manifest, documents.Manifest.make(KEY, ["a"], bytes(32), KEY, bytes(8)).document.data),
    (take_roster, documents.describe_roster([documents.Origin(CARD, "holdings")]).data),
]


def lists_in(value):
    if isinstance(value, list):
        yield value
        for item in value:
            yield from lists_in(item)


def edited(sound, edits):
    head, _, body = sound.partition(b"\0")
    value = json.loads(head)
    for where, which, how in zip(edits[::3], edits[1::3], edits[2::3], strict=False):
        lists = [each for each in lists_in(value) if each] or [[0]]
        target = lists[where % len(lists)]
        which %= len(target)
        if how < 200:
            target[which] = how % 20 * 4 ** (how // 20)
        elif how < 240:
            target[which] = json.loads(json.dumps(ODD_VALUES[how % len(ODD_VALUES)]))
        elif how < 248:
            target.append(json.loads(json.dumps(target[which])))
        else:
            del target[which]
    return json.dumps(value).encode() + b"\0" + body


def fuzz_one(data):
    if data:
        take, sound = SOUND[data[0] // 2 % len(SOUND)]
        with suppress(plait.Error):
            take(data[1:] if data[0] % 2 else edited(sound, data[1:25]))


if __name__ == "__main__":
    for number, (take, sound) in enumerate(SOUND):
        take(sound)
        if directory := os.environ.get("FUZZ_SEED_DIR"):
            Path(directory, f"bytes-{number}").write_bytes(bytes([2 * number + 1]) + sound)
            Path(directory, f"edits-{number}").write_bytes(bytes([2 * number, 1, 1, 1]))
    atheris.Setup(sys.argv, fuzz_one)
    atheris.Fuzz()
