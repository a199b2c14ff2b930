"""Sending a tensor to a peer that prepared nothing."""

import os
import random
import select
import signal
import socket
import struct
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from pairs import PATIENCE_S, Pair, wait_until

import plait
from plait import _native, _offers, _receiving


def carry(pair, tensor, **options):
    with pair.peer.send(tensor):
        return pair.target.receive(PATIENCE_S, **options)


def test_tensors_arrive_as_they_were_sent(pair):
    values = torch.randn(300, 1024, generator=torch.Generator().manual_seed(1))
    for tensor in (
        values.bfloat16(),
        values.T,
        values[3, 4],
        values[:0],
        values > 0,
        torch.nn.Parameter(values),
        values.to(torch.float8_e4m3fn),
        torch.complex(values, values).conj(),
    ):
        got = carry(pair, tensor)
        assert (got.sender, f"torch.{got.dtype}") == ("initiator", str(tensor.dtype))
        assert (got.shape, got.array.dtype) == (tensor.shape, tensor.dtype)
        assert torch.equal(got.array.to(torch.complex64), tensor.to(torch.complex64))


def test_arrays_and_bytes_arrive_as_they_were_sent(pair):
    values = np.arange(24).reshape(2, 3, 4)
    for array in (values, values.T, values.astype(">f4"), values[:, :0], np.float16(3)):
        got = carry(pair, array)
        assert type(got.array) is np.ndarray and got.array.flags.writeable
        assert (got.dtype, got.shape) == (array.dtype.name, array.shape)
        assert np.array_equal(got.array, array)
    assert carry(pair, b"abc").array == bytearray(b"abc")
    assert carry(pair, b"").array == bytearray()
    assert torch.equal(carry(pair, values, device="cpu").array, torch.from_numpy(values))


def test_what_is_not_numbers_is_not_sent(pair):
    for array in (np.array(["a"]), np.array([None]), torch.eye(2).to_sparse()):
        with pytest.raises(plait.InvalidError):
            pair.peer.send(array)
    with pytest.raises(TypeError, match="not dict"):
        pair.peer.send({})


def test_sends_keep_their_order_and_leave_notifications_alone(pair):
    sends = []
    for number in range(100):
        sends.append(pair.peer.send(np.full(1 + number % 3 * 100_000, number)))
        pair.peer.notify(str(number))
    assert [pair.target.receive(PATIENCE_S).array[-1] for _ in sends] == list(range(100))
    for send in sends:
        send.wait(PATIENCE_S)
    notifications = pair.target.notifications(PATIENCE_S)
    assert [int(next(notifications).message) for _ in sends] == list(range(100))
    assert select.select([pair.agent, pair.target], [], [], 0)[0] == []


def test_threads_that_receive_get_each_tensor_once(pair):
    with ThreadPoolExecutor(4) as threads:
        received = [threads.submit(pair.target.receive, PATIENCE_S) for _ in range(40)]
        for number in range(40):
            pair.peer.send(bytes([number]))
        assert sorted(each.result().array[0] for each in received) == list(range(40))


def test_a_tensor_is_lent_until_it_is_received_and_to_nobody_else(pair):
    array = np.arange(5)
    alive, send = weakref.ref(array), pair.peer.send(array)
    del array
    with pytest.raises(plait.PendingError):
        send.wait(0.01)
    assert alive() is not None
    assert pair.target.connect(pair.agent.metadata()).regions() == []
    assert pair.target.receive(PATIENCE_S).array.tolist() == [0, 1, 2, 3, 4]
    send.wait(PATIENCE_S)
    assert alive() is None


def test_a_send_that_was_cancelled_or_is_late_is_never_received(pair):
    cancelled, late = pair.peer.send(b"cancelled"), pair.peer.send(b"late", timeout=0.01)
    cancelled.cancel()
    assert cancelled.cancelled()
    with pytest.raises(plait.DeadlineError):
        late.wait(PATIENCE_S)
    assert carry(pair, b"wanted").array == b"wanted"
    with pytest.raises(plait.PendingError, match="no tensor"):
        pair.target.receive(0)


def test_a_tensor_above_the_limit_is_refused_at_both_ends(pair):
    send = pair.peer.send(bytes(101))
    with pytest.raises(plait.InvalidError, match="device"):
        pair.target.receive(PATIENCE_S, device="tpu:x")
    with pytest.raises(plait.LimitError, match=r"'initiator'.*101 bytes.*`max_bytes` is 100"):
        pair.target.receive(PATIENCE_S, max_bytes=100)
    with pytest.raises(plait.LimitError, match="`max_bytes` is 100"):
        send.wait(PATIENCE_S)
    assert carry(pair, bytes(100), max_bytes=100).shape == (100,)


def test_either_end_learns_that_the_other_has_gone():
    with Pair() as pair:
        send = pair.peer.send(b"abc")
        pair.peer.notify("the offer has arrived").wait(PATIENCE_S)
        pair.target.close()
        with pytest.raises((plait.UnreachableError, plait.UnconfirmedError)):
            send.wait(PATIENCE_S)
    with Pair() as pair:
        send = pair.peer.send(b"abc")
        pair.peer.notify("the offer has arrived").wait(PATIENCE_S)
        pair.agent.close()
        assert send.cancelled()
        with pytest.raises(plait.UnreachableError, match="from 'initiator'"):
            pair.target.receive(PATIENCE_S)


@pytest.fixture
def hidden():
    """An agent that can connect, and cannot be connected to."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with plait.Agent("hidden", bind="127.0.0.1:0", advertise=address) as agent:
            yield agent


def test_sends_fail_if_their_receiver_cannot_connect_back(pair, hidden):
    sends = [hidden.connect(pair.target.metadata()).send(b"abc") for _ in range(2)]
    for _ in sends:
        with pytest.raises(plait.UnreachableError, match="from 'hidden'"):
            pair.target.receive(PATIENCE_S)
    for send in sends:
        with pytest.raises(plait.UnreachableError, match="could not reach this agent"):
            send.wait(PATIENCE_S)
    assert carry(pair, b"other").array == b"other"


def test_a_send_fails_if_its_return_address_leads_to_another_agent(pair):
    options = {"bind": "127.0.0.1:0", "advertise": f"127.0.0.1:{pair.agent.port}"}
    with plait.Agent(**options) as mistaken:
        send = mistaken.connect(pair.target.metadata()).send(b"abc")

        def has_ended():
            with pytest.raises(plait.PendingError):
                pair.target.receive(0.01)
            return send.done()

        wait_until(has_ended)
        assert isinstance(send.exception(), plait.UnreachableError)


def test_a_reply_that_was_lost_earlier_fails_no_send(pair, hidden):
    peer = hidden.connect(pair.target.metadata())
    peer.notify("ask")
    with pytest.raises(plait.UnreachableError):
        next(pair.target.notifications(PATIENCE_S)).reply("lost").wait(PATIENCE_S)
    send = peer.send(b"abc")
    plait.Transfer(_native.ping(peer._handle), peer).wait(PATIENCE_S)
    assert not send.done()


def test_ctrl_c_while_a_tensor_is_allocated_loses_nothing(pair, monkeypatch):
    sends = [pair.peer.send(b"first"), pair.peer.send(b"second")]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_receiving, "_allocate", lambda *_: signal.raise_signal(signal.SIGINT))
        pair.target.receive(PATIENCE_S)
    assert [pair.target.receive(PATIENCE_S).array for _ in sends] == [b"first", b"second"]


def test_a_stalled_sender_delays_no_other_and_a_timeout_loses_nothing(pair, relay):
    with plait.Agent("stalled", bind="127.0.0.1:0", advertise=relay.address) as stalled:
        relay.open(stalled.port)
        peer = stalled.connect(pair.target.metadata())
        with peer.send(b"0"):
            pair.target.receive(PATIENCE_S)
        relay.hold_answers()
        peer.send(b"1"), peer.send(b"2")
        peer.notify("the offers have arrived").wait(PATIENCE_S)
        with pytest.raises(plait.PendingError, match="still arriving"):
            pair.target.receive(0.01)
        assert carry(pair, b"other").array == b"other"
        relay.release()
        assert [pair.target.receive(PATIENCE_S).array for _ in range(2)] == [b"1", b"2"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_neither_waits_for_nor_ends_its_parents_send(pair):
    send = pair.peer.send(b"abc")
    if not (child := os.fork()):
        try:
            pair.agent.close()
            send.wait()
        except plait.ForkedError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert pair.target.receive(PATIENCE_S).array == b"abc"
    send.wait(PATIENCE_S)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_during_a_receive_cannot_receive(pair, monkeypatch):
    def fork(*_):
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE_S)
            try:
                pair.target.receive()
            except plait.ForkedError:
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        return bytearray(3)

    monkeypatch.setattr(_receiving, "_allocate", fork)
    assert carry(pair, b"abc").array == b"abc"


def receive_offer(pair, message):
    _native.notify(pair.peer._handle, message, _offers.OFFER_QUEUE)
    return pair.target.receive(PATIENCE_S)


def test_a_malformed_offer_is_an_error_that_says_why(pair):
    region = pair.agent.register(bytes(8))
    good = _offers.Offer(bytes(16), "numpy", "int16", (2, 2), region.export())
    encoded = _offers.encode_offer(good)
    for message, words in [
        (b"", "cut short"),
        (encoded[:50], "cut short"),
        (encoded[:16] + b"\2" + encoded[17:], "version 2"),
        (encoded[:17] + b"\7" + encoded[18:], "kind 7"),
        (encoded[:18] + b"\x41" + encoded[19:43] + struct.pack("<Q", 1) * 65, "65 dimensions"),
        (good._replace(dtype="object"), "dtype 'object'"),
        (good._replace(kind="torch", dtype="load"), "dtype 'load'"),
        (good._replace(shape=(2, 3)), "not of the size"),
        (good._replace(shape=(0, 2**62, 4)), "63 bits"),
        (good._replace(exported=pair.target.register(bytes(8)).export()), "not this run"),
        (good._replace(exported=good.exported[:-1]), "metadata"),
    ]:
        if isinstance(message, _offers.Offer):
            message = _offers.encode_offer(message)
        with pytest.raises(plait.ProtocolError, match=f"from 'initiator'.*{words}"):
            receive_offer(pair, message)
    with pytest.raises(plait.LimitError):
        receive_offer(pair, _offers.encode_offer(good._replace(shape=(2**33,))))
    rng = random.Random(3)
    for _ in range(300):
        damaged = bytearray(encoded)
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            assert receive_offer(pair, damaged).array.tobytes() == bytes(8)
        except plait.Error as failure:
            assert isinstance(failure, plait.ProtocolError | plait.LimitError)


@pytest.mark.gpu
@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_cuda_tensor_is_sent_after_the_current_stream(pair, device):
    tensor = torch.zeros(1024, 1024, device="cuda")
    carry(pair, tensor, device=device)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        got = carry(pair, tensor.add_(1).T, device=device)
    assert got.array.is_cuda == (device == "cuda")
    assert bool((got.array == 1).all())
