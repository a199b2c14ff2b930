"""One publisher, its subscribers, and the versions that pass between them."""

import gc
import os
import random
import signal
import threading
from contextlib import suppress

import numpy as np
import pytest
from members import are_equal, blank_like, copy_of, make_model, step, take
from numpy.lib.array_utils import byte_bounds
from pairs import PATIENCE_S, wait_until

import plait
from plait._weights.footprints import Footprint


def size_of(model):
    return sum(tensor.nbytes for tensor in model.values())


def test_the_tensors_change_at_commit_and_not_before(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    assert publisher.publish(model, version=7) == 7
    published = copy_of(model)
    step(model, 1, share=1)
    update = subscriber.wait(PATIENCE_S)
    assert (update.version, update.is_delta, subscriber.version) == (7, False, None)
    assert are_equal(tensors, blank_like(model))
    update.commit()
    assert are_equal(tensors, published)
    assert subscriber.version == 7
    with pytest.raises(plait.PendingError, match="the latest is 7"):
        subscriber.wait(0.05)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_a_small_step_travels_as_a_delta_and_a_large_one_whole(members, dtype):
    model, publisher = make_model(dtype=dtype), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    for number, share in enumerate([1, 0.005, 0, 0.005, 1, 0.005]):
        for name, changed in make_model(number + 1, dtype=dtype).items():
            chosen = np.random.default_rng(number).random(changed.shape) < share
            model[name] = np.where(chosen, changed, model[name])
        publisher.publish(model)
        update = take(subscriber)
        assert are_equal(tensors, model)
        assert update.is_delta == (share < 1)
        assert update.nbytes <= size_of(model) * (0.03 if share < 1 else 1.01)


def test_a_subscriber_that_is_busy_for_some_versions_catches_up_by_their_deltas(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    publisher.publish(model)
    first, held = subscriber.wait(PATIENCE_S), copy_of(model)
    for number in range(4):
        step(model, number)
        publisher.publish(model)
    first.commit()
    assert are_equal(tensors, held)
    assert take(subscriber, version=5).is_delta
    assert are_equal(tensors, model)


def test_one_that_has_fallen_too_far_behind_gets_the_whole_version(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    publisher.publish(model)
    first = subscriber.wait(PATIENCE_S)
    for number in range(20):
        step(model, number)
        publisher.publish(model)
    first.commit()
    assert not take(subscriber, version=21).is_delta
    assert are_equal(tensors, model)


def test_tensors_that_the_application_has_changed_are_mended_by_the_next_commit(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    publisher.publish(model)
    take(subscriber)
    tensors["embed"][500, 7] ^= 1
    tensors["down"] = np.asfortranarray(np.ones_like(model["down"]))
    step(model, 1)
    publisher.publish(model)
    assert take(subscriber).is_delta
    assert are_equal(tensors, model)


def test_a_tensor_of_another_shape_at_commit_is_named_and_nothing_changes(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    publisher.publish(model)
    update, norm = subscriber.wait(PATIENCE_S), tensors["norm"]
    tensors["norm"] = norm[1:]
    with pytest.raises(plait.InvalidError, match="'norm'"):
        update.commit()
    tensors["norm"] = norm
    assert are_equal(tensors, blank_like(model))
    update.commit()
    assert are_equal(tensors, model)


def test_an_update_gives_way_only_when_its_holder_waits_again_or_drops_it(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    publisher.publish(model)
    first = subscriber.wait(PATIENCE_S)
    step(model, 1)
    publisher.publish(model)
    second = subscriber.wait(PATIENCE_S)
    with pytest.raises(plait.StaleError, match="version 1"):
        first.commit()
    with pytest.raises(plait.PendingError):
        subscriber.wait(0)
    second.commit()
    assert are_equal(tensors, model)
    publisher.publish(model)
    third = subscriber.wait(PATIENCE_S)
    third.discard()
    with pytest.raises(plait.StaleError, match="discarded"):
        third.commit()
    assert subscriber.version == 2


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"missing": np.zeros(3)}, plait.NotFoundError, "'missing': it is not published"),
        ({"model.norm": np.zeros(97, np.uint16)}, plait.NotFoundError, "but 'norm' is"),
        ({"norm": np.zeros(98, np.uint16)}, plait.InvalidError, r"'norm'.*\(97,\).*\(98,\)"),
        ({"norm": np.zeros(97, np.float16)}, plait.InvalidError, "'norm'.*uint16, not float16"),
        ({"unused": np.zeros((0, 4), np.uint16)}, plait.InvalidError, "'unused'"),
        ({"norm": plait.Shard(np.zeros(49, np.uint16), 0, 1, 2)}, plait.InvalidError, r"\(48,\)"),
        ({"norm": plait.Shard(np.zeros(9, np.uint16), start=[90])}, plait.InvalidError, "'norm'"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named_before_anything_moves(members, change, error, words):
    model, publisher = make_model(), members.publisher()
    publisher.publish(model)
    subscriber = members.subscriber(blank_like(model) | change)
    with pytest.raises(error, match=words):
        subscriber.wait(PATIENCE_S)
    assert members.served_bytes(publisher) < 1024


def test_a_version_that_did_not_fit_does_not_fail_the_wait_for_a_later_one(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    publisher.publish(model | {"norm": model["norm"][1:]})
    with pytest.raises(plait.InvalidError, match="'norm'"):
        subscriber.wait(PATIENCE_S, version=1)
    with pytest.raises(plait.PendingError):
        subscriber.wait(0, version=2)
    subscriber.wait(PATIENCE_S, version=publisher.publish(model)).commit()
    assert are_equal(tensors, model)


@pytest.mark.parametrize(
    ("tensor", "error", "words"),
    [
        (np.zeros(3, object), plait.InvalidError, "not a type of number"),
        (np.zeros(3, ">u2"), plait.InvalidError, "byte order"),
        (b"read-only", plait.InvalidError, "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,)), plait.InvalidError, "broadcast"),
        (
            np.lib.stride_tricks.as_strided(np.zeros(4), (2, 2), (8, 8)),
            plait.InvalidError,
            "itself",
        ),
        (3.5, TypeError, "float"),
    ],
)
def test_what_cannot_hold_weights_is_refused_by_name(members, tensor, error, words):
    with pytest.raises(error, match=f"'bad'.*{words}"):
        members.subscriber({"bad": tensor})


def test_versions_must_ascend(members):
    publisher = members.publisher()
    publisher.publish({}, version=0)
    for wrong in (0, -1, 2**63):
        with pytest.raises(plait.InvalidError, match=str(wrong)):
            publisher.publish({}, version=wrong)
    assert publisher.publish({}) == 1


def test_tied_tensors_travel_once_and_reach_tied_and_untied_ones(members):
    embed, publisher = make_model()["embed"], members.publisher()
    model = {"embed": embed, "head": embed[:]}
    one, two = np.zeros_like(embed), blank_like(model)
    tied, untied = members.subscriber({"embed": one, "head": one}), members.subscriber(two)
    for number in range(2):
        step({"embed": embed}, number)
        publisher.publish(model)
        assert take(tied).nbytes <= embed.nbytes >= take(untied).nbytes
        assert are_equal(two, model)
        assert np.array_equal(one, embed)


def test_tied_tensors_take_two_published_ones_only_if_those_are_equal(members):
    embed, publisher = make_model()["embed"], members.publisher()
    one = np.zeros_like(embed)
    subscriber = members.subscriber({"embed": one, "head": one})
    publisher.publish({"embed": embed, "head": embed.copy()})
    take(subscriber)
    publisher.publish({"embed": embed + 1, "head": embed + 2})
    with pytest.raises(plait.InvalidError, match=r"'embed' and 'head' share"):
        take(subscriber)
    assert np.array_equal(one, embed)


@pytest.mark.parametrize("order", ["C", "F"])
def test_tensors_that_overlap_are_refused(members, order):
    model, both = {"a": np.ones((4, 2)), "b": np.ones((4, 2))}, np.zeros((6, 3), order=order)
    members.publisher().publish(model)
    with pytest.raises(plait.InvalidError, match="'a' and 'b' overlap"):
        members.subscriber({"a": both[:4, :2], "b": both[2:, :2]}).wait(PATIENCE_S)


def test_slices_of_a_matrix_are_found_to_overlap_just_when_they_do():
    matrix, chance = np.zeros((6, 7), np.uint16), random.Random(1)

    def view():
        box = tuple(slice(*sorted(chance.sample(range(size + 1), 2))) for size in matrix.shape)
        return chance.choice([np.asarray, np.transpose, np.flip, np.flipud])(matrix[box])

    for _ in range(2000):
        a, b = sorted((view(), view()), key=byte_bounds)
        first, second = (Footprint(each.shape, each.strides, 2) for each in (a, b))
        assert a.ctypes.data + first.shift == byte_bounds(a)[0]
        assert first.meets(second, byte_bounds(b)[0] - byte_bounds(a)[0]) == np.shares_memory(a, b)


def test_a_subscriber_with_no_model_is_given_whatever_each_version_has(members):
    publisher = members.publisher()
    subscriber = members.subscriber(lambda name, dtype, shape: np.zeros(shape, dtype))
    for model in (make_model(), make_model(shapes={"lora": (8, 8)}, dtype=np.int8)):
        for number in range(2):
            step(model, number)
            publisher.publish(model)
            take(subscriber)
            assert are_equal(subscriber.tensors, model)


def test_in_place_loads_the_first_version_alone_before_its_commit(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model), in_place=True)
    publisher.publish(model)
    update, first = subscriber.wait(PATIENCE_S), copy_of(model)
    assert are_equal(tensors, first)
    update.commit()
    publisher.publish(model := make_model(1))
    update = subscriber.wait(PATIENCE_S)
    assert are_equal(tensors, first)
    update.commit()
    assert are_equal(tensors, model)


def test_a_long_load_reports_its_progress(members, relay):
    model = make_model(shapes={"w": (1 << 20,)})
    agent = members.agent(advertise=relay.address)
    relay.open(agent.port, 0.04)
    with plait.Publisher(agent, "policy") as publisher:
        publisher.publish(model)
        subscriber = members.subscriber(blank_like(model), seeds=f"127.0.0.1:{agent.port}")
        seen = []
        wait_until(subscriber.progress)
        relay.hold_answers()
        with pytest.raises(plait.PendingError, match=f"of the {size_of(model)} bytes of version 1"):
            subscriber.wait(0.6, progress=seen.append)
        assert {(each.version, each.total_bytes) for each in seen} == {(1, size_of(model))}
        relay.release()
        take(subscriber)


def test_a_wait_says_why_no_seed_is_of_use(members):
    other = members.agent(secret="one")
    wrong_secret = members.agent(secret="two")
    with (
        plait.Subscriber(wrong_secret, "policy", {}, f"127.0.0.1:{other.port}") as subscriber,
        pytest.raises(plait.AuthError, match=f"127.0.0.1:{other.port}"),
    ):
        subscriber.wait(PATIENCE_S)
    members.publisher()
    with plait.Subscriber(members.agent(), "polcy", {}, members.seed) as subscriber:

        def explains():
            with pytest.raises(plait.PendingError) as raised:
                subscriber.wait(0.05)
            return "no publisher or subscriber of 'polcy'" in str(raised.value)

        wait_until(explains)


def test_members_share_an_agent_with_each_other_and_with_the_program(members):
    model, agent = make_model(), members.agent()
    with plait.Publisher(agent, "policy") as policy, plait.Publisher(agent, "critic") as critic:
        agent.connect(agent.metadata()).notify(b"the program's").wait()
        for publisher in (policy, critic):
            step(model, 1, share=1)
            publisher.publish(model)
            tensors = blank_like(model)
            with plait.Subscriber(agent, publisher.name, tensors, agent.metadata()) as subscriber:
                take(subscriber)
            assert are_equal(tensors, model)
    assert [message for _, message in agent.notifications(0)] == [b"the program's"]


@pytest.mark.parametrize("closed", ["subscriber", "agent"])
def test_closing_ends_a_wait(members, closed):
    subscriber = members.subscriber({})
    threading.Timer(
        0.05, (members.agents[subscriber] if closed == "agent" else subscriber).close
    ).start()
    with pytest.raises(plait.StaleError, match="closed"):
        subscriber.wait(PATIENCE_S)


def test_dropped_members_leave_no_thread_or_descriptor(members):
    model, agent = make_model(), members.agent()
    agent.fileno()

    def use():
        publisher = plait.Publisher(agent, "policy")
        publisher.publish(model)
        take(plait.Subscriber(agent, "policy", blank_like(model), agent.metadata()))

    def is_clean():
        gc.collect()
        return not any(thread.name.startswith("plait") for thread in threading.enumerate())

    use()
    wait_until(is_clean)
    descriptors = len(os.listdir("/proc/self/fd"))
    use()
    wait_until(lambda: is_clean() and len(os.listdir("/proc/self/fd")) <= descriptors)


def test_ctrl_c_ends_a_wait_but_lets_a_commit_finish(members, monkeypatch):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(tensors := blank_like(model))
    threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        subscriber.wait()
    publisher.publish(model)
    update, load, main = subscriber.wait(PATIENCE_S), subscriber._slabs.load, threading.get_ident()

    def interrupt_and_load(*arguments):
        signal.pthread_kill(main, signal.SIGINT)
        load(*arguments)

    monkeypatch.setattr(subscriber._slabs, "load", interrupt_and_load)
    with pytest.raises(KeyboardInterrupt):
        update.commit()
    assert subscriber.version == 1
    assert are_equal(tensors, model)


def test_the_child_of_a_fork_cannot_use_a_member_and_does_not_harm_it(members):
    model, publisher = make_model(), members.publisher()
    publisher.publish(model)
    if (child := os.fork()) == 0:
        try:
            publisher.publish(model)
        except plait.ForkedError:
            publisher.close()
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    take(members.subscriber(tensors := blank_like(model)))
    assert are_equal(tensors, model)


def test_a_snapshot_that_lacks_its_digests_is_not_taken_from_a_peer(members, caplog):
    model, publisher = make_model(), members.publisher()
    publisher.publish(model)
    take(damaged := members.subscriber(blank_like(model)))
    publisher.close()
    damaged._replica.store.current.snapshot.bytes[5] ^= 1
    late = members.subscriber(blank_like(model), seeds=members.address(damaged))
    wait_until(lambda: "do not have their digests" in caplog.text)
    with pytest.raises(plait.PendingError):
        late.wait(0.1)


def test_a_delta_that_lacks_its_digests_is_followed_by_the_whole_version(members, caplog):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(blank_like(model))
    publisher.publish(model)
    held = subscriber.wait(PATIENCE_S)
    for number in range(2):  # it reads the first of these at once, and the second after its commit
        step(model, number)
        publisher.publish(model)
    store = publisher._trainer.store
    wait_until(store.is_settled)
    store.steps[-1].delta.changes[0] ^= 1
    held.commit()
    assert not take(subscriber, version=3).is_delta
    assert "do not have their digests" in caplog.text
    assert are_equal(subscriber.tensors, model)


def test_polling_finds_a_newer_version_while_an_older_update_is_held(members):
    model, publisher = make_model(), members.publisher()
    subscriber = members.subscriber(blank_like(model))
    publisher.publish(model)
    held = subscriber.wait(PATIENCE_S)
    publisher.publish(model)

    def poll():
        with suppress(plait.PendingError):
            return subscriber.wait(0).version > held.version

    wait_until(poll)
