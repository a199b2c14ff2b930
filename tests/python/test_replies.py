"""Replying to a notification's sender."""

import gc
import json
import pickle
import weakref

import pytest
from pairs import PATIENCE_S

import plait


def take(agent):
    return next(agent.notifications(PATIENCE_S))


def test_a_notification_is_still_a_pair(pair):
    pair.peer.notify("hello")
    notification = take(pair.target)
    name, message = notification
    assert (name, message) == (notification.sender, notification.message) == notification
    assert {("initiator", b"hello"): 1}[notification]
    assert repr(notification) == "('initiator', b'hello')"
    assert type(pickle.loads(pickle.dumps(notification))) is tuple
    assert json.dumps(notification, default=bytes.decode) == '["initiator", "hello"]'


@pytest.mark.parametrize("encrypt", [True, False])
def test_replies_reach_each_of_two_senders_with_one_name_and_no_listener(encrypt):
    def start(name):
        return plait.Agent(name, bind="127.0.0.1:0", encrypt=encrypt)

    with start("server") as server, start("worker") as first, start("worker") as second:
        for number in range(50):
            for worker in (first, second):
                worker.connect(server.metadata()).notify(f"{worker.port} {number}").wait(PATIENCE_S)
                asked = take(server)
                asked.reply(asked.message)
        for worker in (first, second):
            replies = [take(worker) for _ in range(50)]
            assert replies == [("server", f"{worker.port} {n}".encode()) for n in range(50)]
        replies[0].reply("thanks").wait(PATIENCE_S)
        assert take(server) == ("worker", b"thanks")


def test_the_notification_of_a_transfer_can_be_replied_to(pair):
    pair.agent.write(pair.agent.register(bytes(1 << 20)), pair.offer(bytearray(1 << 20)), notify="")
    take(pair.target).reply("placed")
    assert take(pair.agent) == ("target", b"placed")


def test_a_reply_never_reaches_a_new_agent_on_the_senders_port(pair):
    pair.peer.notify("hello").wait(PATIENCE_S)
    pair.agent.close()
    with plait.Agent("initiator", bind=f"127.0.0.1:{pair.agent.port}") as successor:
        with pytest.raises(plait.StaleError):
            take(pair.target).reply("late").wait(PATIENCE_S)
        assert list(successor.notifications(0)) == []


def test_neither_a_notification_nor_a_reply_keeps_the_agent_open(pair):
    agent = plait.Agent(bind="127.0.0.1:0")
    pair.agent.connect(agent.metadata()).notify("hello").wait(PATIENCE_S)
    notification = take(agent)
    notification.reply("hi").wait(PATIENCE_S)
    alive = weakref.ref(agent)
    gc.disable()
    try:
        del agent
        assert alive() is None
    finally:
        gc.enable()
    with pytest.raises(plait.StaleError, match="closed"):
        notification.reply("again")
