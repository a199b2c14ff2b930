"""The rest of NIXL's API, on the backend PLAIT."""

import random

import pytest

pytest.importorskip("numpy")

import numpy as np
from nixl_remote import NixlError


def random_layout(generator, size, lengths):
    """Offsets that leave the pieces apart: adjacent, evenly spaced or not, with some in reverse."""
    offsets, position, gap = [], 0, 0
    for length in lengths:
        if generator.random() < 0.15:
            gap = generator.choice([0, 0, 1, 64, 200])
        offsets.append(position)
        position += length + gap
    assert position <= size
    if generator.random() < 0.3:
        return [size - offset - length for offset, length in zip(offsets, lengths, strict=True)]
    return offsets


def test_lists_of_any_shape_move_exactly_their_bytes(start):
    node, generator, size = start("alone"), random.Random(1), 1 << 17
    data = generator.randbytes(size)
    expected = bytearray(size)
    source, destination = node.offer(data), node.allocate(bytes(size))
    # Neighbouring descriptors then lie in different regions, and must not be merged.
    quarters = destination.blocks(size // 4)
    node.register_memory([(*quarter, "") for quarter in quarters], "DRAM")
    for _ in range(60):
        lengths = []
        while len(lengths) < 250:
            lengths += [generator.choice([0, 1, 64, 256])] * generator.randint(1, 12)
        layouts = (random_layout(generator, size, lengths) for _ in range(2))
        pieces = [
            (first, to, length)
            for first, to, length in zip(*layouts, lengths, strict=True)
            if to // (size // 4) == (to + max(length, 1) - 1) // (size // 4)
            and max(first, to) < size
        ]
        lists = (
            [source.at(first, n) for first, _, n in pieces],
            [destination.at(to, n) for _, to, n in pieces],
        )
        op, (local, remote) = generator.choice([("WRITE", lists), ("READ", lists[::-1])])
        node.complete(node.prepare(op, local, node, remote))
        for first, to, length in pieces:
            expected[to : to + length] = data[first : first + length]
        assert node.contents(destination) == expected

    node.complete(node.prepare("WRITE", source.blocks(64), node, destination.blocks(64)))
    assert node.contents(destination) == data


def test_strided_descriptors_select_their_blocks(start):
    """The lists of five columns that NIXL has taken since 1.5."""
    node, data = start("alone"), random.Random(3).randbytes(64 * 512)
    source, destination = node.offer(data), node.offer(bytes(32 * 256))
    runs = {"": (*source.at(256, 256), 512, 64), node.name: (*destination.at(0, 256), 256, 32)}
    local, remote = (
        node.prep_xfer_dlist(name, np.array([run], np.uint64), "DRAM") for name, run in runs.items()
    )
    chosen = [*range(8, 32), *range(63, 55, -1)]
    node.complete(node.make_prepped_xfer("WRITE", local, chosen, remote, list(range(32))))
    assert node.contents(destination) == b"".join(data[i * 512 + 256 :][:256] for i in chosen)


def test_a_request_is_posted_again_with_new_bytes_and_notifications(start):
    a, b = start('a \n"é'), start("b")
    source, destination = a.offer(bytes(1 << 20)), b.offer(bytes(1 << 20))
    a.meet(b)
    handle = a.prepare("WRITE", [source.whole], b, [destination.whole])
    for value, notification in enumerate([b"", b"one", b"\0\xff" * 50_000], start=1):
        a.fill(source, value)
        a.complete(handle, notification)
        assert b.holds_only(destination, value)
        assert b.get_new_notifs() == ({a.name: [notification]} if notification else {})


def test_bare_notifications_keep_their_order_and_outlive_the_sender(start):
    a, b = start("a"), start("b")
    messages = [b"%d" % i for i in range(200)]
    a.meet(b)
    for message in messages:
        a.send_notif(b.name, message)
    a.remove_remote_agent(b.name)
    a.exit()
    assert b.await_notifications(a, 200) == messages
    b.send_notif(b.name, b"to myself")
    assert b.await_notifications(b, 1) == [b"to myself"]
    with pytest.raises(NixlError, match="InvalidParam"):
        b.send_notif(b.name, bytes((1 << 20) + 1))
    assert "a notification is at most" in b.log


def test_memory_may_be_registered_twice_empty_or_read_only(start):
    a, b = start("a"), start("b")
    ours, twice, checkpoint = (
        a.offer(bytes(7)),
        b.offer(b"doubled"),
        b.offer(b"weights", "read-only"),
    )
    second = b.register(twice)
    b.register_memory([(*twice.at(3, 0), "")], "DRAM")
    a.meet(b)
    b.deregister_memory(second)
    for remote, expected in ((twice, b"doubled"), (checkpoint, b"weights")):
        a.complete(a.prepare("READ", [ours.whole], b, [remote.whole]))
        assert a.contents(ours) == expected
    with pytest.raises(NixlError, match="NotAllowed"):
        a.complete(a.prepare("WRITE", [ours.whole], b, [checkpoint.whole]))

    a.complete(a.prepare("WRITE", [ours.at(0, 0)], b, [twice.at(3, 0)]), b"nothing")
    assert b.get_new_notifs() == {"a": [b"nothing"]}


def test_deregistered_memory_is_refused_and_the_peer_is_kept(start):
    a, b = start("a"), start("b")
    ours, closed, open_ = a.offer(b"new"), b.allocate(b"old"), b.offer(b"old")
    registration = b.register(closed)
    a.meet(b)
    b.deregister_memory(registration)
    with pytest.raises(NixlError, match="NotFound"):
        a.complete(a.prepare("WRITE", [ours.whole], b, [closed.whole]), b"lost")
    a.complete(a.prepare("WRITE", [ours.whole], b, [open_.whole]))
    assert (b.contents(closed), b.contents(open_), b.get_new_notifs()) == (b"old", b"new", {})


def test_a_list_that_outlived_its_memory_is_refused(start):
    node = start("alone")
    gone, other = node.allocate(b"gone"), node.offer(b"kept")
    registration = node.register(gone)
    local = node.prep_xfer_dlist("", [gone.whole], "DRAM")
    remote = node.prep_xfer_dlist(node.name, [other.whole], "DRAM")
    node.deregister_memory(registration)
    with pytest.raises(NixlError, match="NotFound"):
        node.make_prepped_xfer("READ", local, [0], remote, [0])
    assert "prepare the list again" in node.log


def test_one_transfer_spans_two_gpus_and_notifies_after_both(start, simulated_gpu):
    a, b, size = start("a", simulated_gpu), start("b", simulated_gpu), 1 << 20
    data = [random.Random(device).randbytes(size) for device in (0, 1)]
    ours = [a.offer(data[device], "driver", device) for device in (0, 1)]
    theirs = [b.offer(bytes(size), "driver", device) for device in (0, 1)]
    a.meet(b)
    # Even blocks stay on the same GPU, and odd ones cross over.
    moves = [(gpu, gpu ^ i % 2, i * 4096) for i in range(size // 4096) for gpu in (0, 1)]
    local = [ours[gpu].at(offset, 4096) for gpu, _, offset in moves]
    remote = [theirs[gpu].at(offset, 4096) for _, gpu, offset in moves]
    handle = a.prepare("WRITE", local, b, remote, kinds=["VRAM"] * 2)
    a.transfer(handle, b"both")
    while not (notifications := b.get_new_notifs()):
        a.check_xfer_state(handle)
    placed = [b.contents(buffer) for buffer in theirs]
    assert all(placed[to][at : at + 4096] == data[gpu][at : at + 4096] for gpu, to, at in moves)
    a.finish(handle)
    assert (notifications, b.get_new_notifs()) == ({"a": [b"both"]}, {})


def test_threads_transfer_and_notify_while_peers_come_and_go(start):
    """NIXL's own tables need a lock, but this one lets the threads into the backend together."""
    a, b = start("a", sync_mode="RW"), start("b")
    data = random.Random(2).randbytes(4 * 100 * 64)
    source, destination = a.offer(data), a.offer(bytes(len(data)))
    b.offer(b"a region to load")
    a.copy_on_threads(source.blocks(64), destination.blocks(64), b.get_agent_metadata())
    assert a.contents(destination) == data
    assert sorted(map(int, a.await_notifications(a, 400))) == list(range(400))
