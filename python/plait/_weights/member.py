"""What publishers and subscribers have in common: neighbours, requests, and a store to serve."""

from __future__ import annotations

import asyncio
import random
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from operator import index
from typing import NamedTuple, TypeVar

from .. import _native
from .._agent import Agent
from .._errors import (
    Error,
    InvalidError,
    NotFoundError,
    ProtocolError,
    StaleError,
    UnreachableError,
)
from . import messages
from .documents import MAX_DOCUMENT_BYTES, Document
from .hub import Hub
from .messages import (
    PUBLISHERS,
    Bye,
    Card,
    Cut,
    GetCut,
    GetDocument,
    GetHoldings,
    Gossip,
    Have,
    Heartbeat,
    Hello,
    Holds,
    Key,
    Message,
    Page,
    Refusal,
    Reply,
    Request,
    State,
    Want,
    Welcome,
)
from .overlay import Overlay
from .records import MAX_NUMBER
from .seeds import Seed, Seeds, read_seeds
from .slabs import Slabs
from .spans import MAX_SPANS, SPAN_BYTES
from .store import CutSpans, Step, Store
from .tasks import Tasks

_MAX_NAME_BYTES = 200
_PAGE_BYTES = 960 << 10
_TICK_S = 0.5
_FIRST_PAGE_S = 1.0
_MOST_CUTS_AT_ONCE = 4096

_Reply = TypeVar("_Reply", Page, Cut, Holds)


class Contact(NamedTuple):
    """As much of a card as it takes to send to a member."""

    id: int
    name: str
    address: str


def checked_name(name: str, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} is text, not {name!r}")
    if not 0 < len(name.encode(errors="replace")) <= _MAX_NAME_BYTES or not name.isprintable():
        raise InvalidError(
            f"{what} is 1 to {_MAX_NAME_BYTES} bytes of printable text: {name!r:.80}"
        )
    return name


def checked_rank(rank: int, ranks: int, most: int) -> tuple[int, int]:
    if not 0 <= index(rank) < index(ranks) <= most:
        raise InvalidError(f"there is no rank {rank} of {ranks}; there may be up to {most} ranks")
    return index(rank), index(ranks)


def checked_version(version: int) -> int:
    if not 0 <= index(version) <= MAX_NUMBER:
        raise InvalidError(f"a version is a whole number from 0 to 2^63 - 1, not {version}")
    return index(version)


class Member:
    """All but the constructor, `start` and `close` is for the hub's thread."""

    def __init__(
        self,
        agent: Agent,
        channel: str,
        seeds: Seed | Iterable[Seed],
        slabs: Slabs,
        place: tuple[str, str | None, int, int],
    ) -> None:
        self.channel, self.slabs = checked_name(channel, "the name of the weights"), slabs
        if not isinstance(agent, Agent):
            raise TypeError(f"expected a plait.Agent, not {type(agent).__name__}")
        listed, id = read_seeds(seeds), secrets.randbits(63)
        address = _native.agent_return_address(agent._handle).hex()
        self.card = Card(id, agent.name, address, time.time_ns(), *place)
        self.chance = random.Random(id)
        self.hub = Hub.join(agent, channel, id)
        self.tasks = Tasks(self.hub.loop, self.stop)
        self.overlay = Overlay(self.card, self.send, self.state_for, self.chance)
        self.store = Store(agent, self.tasks, slabs, self.changed)
        self.seeds = Seeds(self, listed)
        self.documents: weakref.WeakValueDictionary[str, Document] = weakref.WeakValueDictionary()
        self._calls: dict[int, tuple[Contact | Card, asyncio.Future[tuple[Reply, bytes]]]] = {}
        self._call_numbers = count(1)
        self._cuts_running = 0
        self._will_react = False
        self._closed = threading.Event()

    def state_for(self, card: Card) -> State:
        raise NotImplementedError

    def react(self) -> None:
        """After a batch of changes, its own or its neighbours'."""
        raise NotImplementedError

    def heard(self, member: int) -> None:
        """That member has said which blocks it has."""

    def holdings_of(self, step: Step) -> Document:
        raise NotImplementedError

    def local_key(self, key: Key) -> Key:
        return key

    def begin(self) -> None:
        self.hub.members[self.card.id] = self
        self.tasks.spawn(self._keep_ticking())
        self.seeds.start()

    def start(self) -> None:
        self.tasks.soon(self.begin)

    def close(self, *, wait: bool = True) -> None:
        with suppress(Error):
            self.tasks.check()
            self.tasks.soon(lambda: self.stop(StaleError(f"{self.channel!r} is closed here")))
        while wait and self.hub.thread.is_alive() and not self._closed.wait(0.1):
            pass

    def stop(self, cause: Error) -> None:
        if not self.tasks.stopped:
            self.tasks.stopped = cause
            self._stopping = self.hub.loop.create_task(self._finish())

    async def _finish(self) -> None:
        try:
            await self.tasks.finish()
            self._react_now()
            self.hub.members.pop(self.card.id, None)
            addresses = [each.card.address for each in self.overlay.neighbours.values()]
            self.overlay.leave()
            self.release_memory()
            self.slabs.close()
            await self.hub.drain(addresses)
        finally:
            self.hub.leave(self.channel, self.card.id)
            self._closed.set()

    def release_memory(self) -> None:
        self.store.close()

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            self.overlay.tick(time.monotonic())
            self.changed()

    def changed(self) -> None:
        if not self._will_react:
            self._will_react = True
            self.hub.loop.call_soon(self._react_now)

    def _react_now(self) -> None:
        self._will_react = False
        if self.card.id in self.hub.members:
            self.react()
            self.overlay.announce(time.monotonic())
            self.tasks.wake()

    async def tell_siblings(self) -> None:
        """Before a call of rank 0's returns, since its process may then end without closing."""
        if self.card.rank == 0:
            self._react_now()
            await self.hub.drain(each.card.address for each in self.overlay.siblings().values())

    def share(self, document: Document) -> str:
        """It is served for as long as something refers to it."""
        served = self.documents.setdefault(document.name, document)
        if served is not document:
            document.served_as = served
        return document.name

    def send(self, to: Contact | Card, message: Message, body: bytes = b"") -> None:
        data = messages.encode(self.channel, self.card.id, to.id, message, body)
        self.hub.send(to.address, to.name, data)

    def lose_address(self, address: str, cause: Error) -> None:
        self.overlay.lose_address(address, time.monotonic())
        self._fail_calls(lambda to: to.address == address, str(cause))
        self.changed()

    def raise_if_shut_out(self) -> None:
        """If waiting for the others would be in vain."""
        overlay, card = self.overlay, self.card
        if overlay.is_displaced:
            whose = card.describe_group()
            raise InvalidError(f"one that started later is also rank {card.rank} of {whose}")
        has_met = overlay.neighbours or (overlay.release and overlay.release.leader != card)
        if not has_met and (failure := self.seeds.hopeless()):
            raise type(failure)(*failure.args)

    def _fail_calls(self, is_lost: Callable[[Contact | Card], bool], cause: str) -> None:
        for to, answer in self._calls.values():
            if is_lost(to) and not answer.done():
                answer.set_exception(UnreachableError(f"{to.name[:255]!r} is gone: {cause}"))

    def deliver(self, address: str, sender: int, message: Message, body: bytes) -> None:
        contact = Contact(sender, "", address)
        if isinstance(message, Gossip):
            self._gossip(contact, message)
        elif isinstance(message, Want):
            self.store.lease(sender, message.key and self.local_key(message.key))
        elif isinstance(message, Reply):
            to, answer = self._calls.get(message.call, (None, None))
            if to and answer and to.id == sender and not answer.done():
                answer.set_result((message, body))
        else:
            self._serve(contact, message)

    def _gossip(self, sender: Contact, message: Gossip) -> None:
        if isinstance(message, Hello | Welcome):
            if message.card.id != sender.id:
                raise ProtocolError("it greets with another's card")
            # The addresses that it has now, which may not be those that it was made with.
            message = message._replace(card=message.card._replace(address=sender.address))
        elif isinstance(message, Have):
            messages.from_hex(message.verified), messages.from_hex(message.claimed or "")
        elif isinstance(message, Bye) and message.for_good:
            self._fail_calls(lambda to: to.id == sender.id, "it has closed")
        if not self.overlay.receive(sender.id, message, time.monotonic()):
            self.send(sender, Bye(False))
        elif isinstance(message, Have):
            self.heard(sender.id)
        elif not isinstance(message, Heartbeat):
            if isinstance(message, State) and self.overlay.is_own_rank_0(sender.id):
                self.react()  # now, since its farewell may be next
            self.changed()

    def _serve(self, asker: Contact, request: Request) -> None:
        if isinstance(request, GetDocument) and (document := self.documents.get(request.name)):
            page = document.data[request.offset : request.offset + _PAGE_BYTES]
            self.send(asker, Page(request.call, len(document.data)), page)
        elif isinstance(request, GetHoldings) and self.store.steps:
            step = self.store.steps[-1]
            self.send(asker, Holds(request.call, step.key, self.share(self.holdings_of(step))))
        elif isinstance(request, GetCut) and self._cuts_running < _MOST_CUTS_AT_ONCE:
            self._cuts_running += 1
            self.tasks.spawn(self._serve_cut(asker, request))
        else:
            self.send(asker, Refusal(request.call, "it does not have that"))

    async def _serve_cut(self, asker: Contact, request: GetCut) -> None:
        try:
            step, export = await self._cut(asker, request)
            manifest = self.share(step.manifest.document)
            self.send(asker, Cut(request.call, step.key.number, manifest, export))
        except Error as refusal:
            self.send(asker, Refusal(request.call, str(refusal)[:1024]))
        finally:
            self._cuts_running -= 1

    def _step_for(self, asker: Contact, request: GetCut) -> Step:
        store, key = self.store, self.local_key(request.key)
        if request.base:
            base = self.local_key(request.base)
            steps = [step for step in store.steps if step.delta and step.manifest.base == base]
        else:
            store.lease(asker.id, key)
            steps = [step for step in store.whole_steps() if step.key == key]
        if not steps or self.holdings_of(steps[0]).name != request.holdings:
            raise NotFoundError("it no longer has that version")
        return steps[0]

    async def _cut(self, asker: Contact, request: GetCut) -> tuple[Step, str]:
        whole = step = self._step_for(asker, request)
        if request.spans:
            # Parts may overlap, and each is aligned, but none of that comes near to this.
            if request.slabs > 4 * step.manifest.slabs + 256:
                raise ProtocolError("the part is much larger than the whole")
            document = await self.fetch(request.spans, [asker], MAX_SPANS * SPAN_BYTES)
            if len(document.data) % SPAN_BYTES:
                raise ProtocolError("the part is not a table of spans")
            spans = CutSpans(document, request.slabs, step.layout.name)
            step = await self.store.cut(step, spans, is_regular=self.card.layout == PUBLISHERS)
        if request.base:
            if not step.served:
                raise NotFoundError("it has no delta for that part")
            return step, step.served.export()
        if whole.key == self.store.key:
            await self.store.settle()
        if not (copy := self.store.copy_of(whole.key)):
            raise NotFoundError("it no longer has that version")
        return step, copy.served.export()

    async def ask(
        self, to: Contact | Card, request: Request, kind: type[_Reply]
    ) -> tuple[_Reply, bytes]:
        """It waits for as long as the link lasts."""
        call = next(self._call_numbers)
        answer: asyncio.Future[tuple[Reply, bytes]] = self.hub.loop.create_future()
        self._calls[call] = to, answer
        try:
            self.send(to, request._replace(call=call))
            reply, body = await answer
        finally:
            del self._calls[call]
        if isinstance(reply, Refusal):
            raise NotFoundError(f"{to.name[:255]!r} refuses: {reply.reason[:1024]!r}")
        if not isinstance(reply, kind):
            raise ProtocolError(f"{to.name[:255]!r} gave the wrong kind of answer")
        return reply, body

    async def fetch(
        self, name: str, holders: Iterable[Contact | Card], most: int = MAX_DOCUMENT_BYTES
    ) -> Document:
        """From each in turn. Those that were silent are asked again, with more patience."""
        waiting, patience_s = list(holders), _FIRST_PAGE_S
        failure: Error = NotFoundError("no member has the version's description")
        while not (document := self.documents.get(name)):
            if not waiting or patience_s > 64 * _FIRST_PAGE_S:
                raise failure
            holder = waiting.pop(0)
            try:
                document = await self._fetch_from(holder, name, most, patience_s)
                self.share(document)
            except TimeoutError:
                waiting.append(holder)
                patience_s *= 2
            except Error as refusal:
                failure = refusal
        return document

    async def _fetch_from(
        self, holder: Contact | Card, name: str, most: int, patience_s: float
    ) -> Document:
        data = bytearray()
        while True:
            async with asyncio.timeout(patience_s):
                page, body = await self.ask(holder, GetDocument(0, name, len(data)), Page)
            data += body
            self.progressed()
            is_last = len(data) >= page.total
            if page.total > most or (not is_last and len(body) < _PAGE_BYTES):
                raise ProtocolError(f"a document has more than {most} bytes, or a short page")
            if is_last:
                break
        if (document := Document(bytes(data))).name != name:
            raise ProtocolError("a document does not have its hash")
        return document

    def progressed(self) -> None:
        """Something that it asked for has come."""
