"""Members that close, exit or are replaced at awkward moments."""

import threading
from contextlib import contextmanager

import pytest
from members import Members, are_equal, blank_like, make_model, take, together
from pairs import PATIENCE_S, run_alone, wait_until
from test_groups import Group
from test_resharding import shards

import plait


@contextmanager
def held_up(member):
    """Its thread then finds all that was sent meanwhile at once, as when the GIL was long held."""
    is_held, may_go = threading.Event(), threading.Event()
    member.tasks.soon(lambda: (is_held.set(), may_go.wait()))
    assert is_held.wait(PATIENCE_S)
    try:
        yield
    finally:
        may_go.set()


def votes(subscriber):
    return subscriber._replica._group.ballot.vote


def test_a_rank_commits_though_rank_0_has_committed_and_closed(members):
    group = Group(members)
    group.publish()
    updates = group.wait()

    def lead():
        wait_until(lambda: votes(group.ranks[1]) == "yes")
        with held_up(group.ranks[1]._replica):
            updates[0].commit()
            group.ranks[0].close()

    assert together(lead, lambda: updates[1].commit(PATIENCE_S)) == [None, None]
    assert group.hold(group.model)


def test_a_commit_with_no_timeout_ends_once_rank_0_is_replaced(members, monkeypatch):
    monkeypatch.setattr("plait._weights.replica._DECISION_GRACE_S", 0.1)
    group = Group(members)
    group.publish()
    updates = group.wait()

    def replace():
        wait_until(lambda: votes(group.ranks[1]) == "yes")
        members.agents[group.ranks[0]].close()
        group.start(0)

    _, outcome = together(replace, lambda: updates[1].commit(None))
    assert isinstance(outcome, plait.UnconfirmedError | plait.CancelledError)
    assert group.take() == [1, 1]


def test_a_flush_ends_though_rank_0_has_flushed_and_closed(members):
    model = make_model()
    ranks = [members.publisher(rank=rank, ranks=2) for rank in range(2)]
    subscriber = members.subscriber({"norm": blank_like(model)["norm"]})
    for publisher, name in zip(ranks, ("norm", "embed"), strict=True):
        publisher.publish({name: model[name]})
    take(subscriber)
    ranks[1].publish({"embed": model["embed"]})
    wait_until(lambda: 2 in dict(ranks[0]._trainer.overlay.siblings()[1].state.published))
    with held_up(ranks[1]._trainer):
        ranks[0].publish({"norm": model["norm"]})
        ranks[0].flush(PATIENCE_S)
        ranks[0].close()
    ranks[1].flush(PATIENCE_S)


def test_a_new_rank_owes_nothing_to_the_old_rank_0_that_it_met(members):
    old, new = make_model(1), make_model(2)
    subscriber = members.subscriber(tensors := blank_like(old))
    ranks = [members.publisher(rank=rank, ranks=2) for rank in range(2)]
    for rank, publisher in enumerate(ranks):
        publisher.publish(shards(old, rank, 2), version=100)
    take(subscriber)
    ranks[1].flush(PATIENCE_S)
    ranks[1].close()
    ranks[1] = members.publisher(rank=1, ranks=2)
    ranks[1].publish(shards(new, 1, 2), version=90)
    wait_until(ranks[1]._trainer.overlay.siblings)
    with pytest.raises(plait.PendingError):
        ranks[1].flush(0.3)
    ranks[0].close()
    members.publisher(rank=0, ranks=2).publish(shards(new, 0, 2), version=90)
    assert take(subscriber).version == 90
    assert are_equal(tensors, new)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_is_given_twice_is_an_error_until_the_later_one_has_left(members, rank):
    group = Group(members)
    group.publish()
    group.take()
    first, tensors = group.ranks[rank], group.tensors[rank]
    group.start(rank)
    with pytest.raises(plait.InvalidError, match=f"also rank {rank} of the group 'a'"):
        first.wait(PATIENCE_S)
    group.ranks[rank].close()
    group.ranks[rank], group.tensors[rank] = first, tensors
    wait_until(first._replica.overlay.siblings)
    group.publish()
    assert group.take(version=2) == [2, 2]
    assert group.hold(group.model)


@pytest.mark.parametrize(
    ("seed", "error", "words"),
    [("127.0.0.1:99999", plait.InvalidError, "port"), (b"junk", plait.ProtocolError, "metadata")],
)
def test_a_publisher_says_that_its_seed_is_of_no_use(members, caplog, seed, error, words):
    publisher = members.publisher(seeds=seed)
    publisher.publish({})
    with pytest.raises(error, match=words):
        publisher.flush(PATIENCE_S)
    assert words in caplog.text


def serve_from_another_thread():
    def serve():
        threading.main_thread().join()
        model = make_model(shapes={"w": (1 << 23,)})
        with Members() as members:
            members.publisher().publish(model)
            take(subscriber := members.subscriber(blank_like(model)))
            assert are_equal(subscriber.tensors, model)

    assert plait.Publisher  # what that imports cannot be imported once the main thread has returned
    threading.Thread(target=serve).start()


def test_members_work_after_the_main_thread_has_returned():
    run_alone(serve_from_another_thread)
