"""Subscribers that serve each other, and members that come and go."""

import numpy as np
import pytest
from members import are_equal, blank_like, make_model, step, take
from pairs import PATIENCE_S
from test_publishing import etcd_port  # noqa: F401
from test_resharding import chunk

import plait


def halves(model, rank):
    return {
        name: chunk(t, t.ndim - 1, rank, 2).copy() if t.ndim else t.copy()
        for name, t in model.items()
    }


def as_shards(tensors, rank):
    return {name: plait.Shard(t, -1, rank, 2) if t.ndim else t for name, t in tensors.items()}


def test_twenty_subscribers_get_each_version_with_few_reading_from_the_publisher(members):
    model, publisher = make_model(), members.publisher()
    subscribers = [members.subscriber(blank_like(model)) for _ in range(20)]
    for version in range(2):
        step(model, version)
        publisher.publish(model)
        for subscriber in subscribers:
            take(subscriber)
            assert are_equal(subscriber.tensors, model)
    served = [members.served_bytes(subscriber) for subscriber in subscribers]
    assert sum(served) > members.served_bytes(publisher)


def test_a_new_subscriber_starts_from_its_peers_with_the_publisher_gone(members):
    model, publisher = make_model(), members.publisher()
    first = members.subscriber(blank_like(model))
    for version in range(3):
        step(model, version)
        publisher.publish(model)
    publisher.flush(PATIENCE_S)
    members.agents[publisher].close()
    second = members.subscriber(blank_like(model), seeds=[members.seed, members.address(first)])
    assert take(second).version == 3
    first.close()
    third = members.subscriber(blank_like(model), seeds=members.address(second))
    assert take(third).version == 3
    assert are_equal(second.tensors, model)
    assert are_equal(third.tensors, model)


def test_it_may_want_other_slices_than_they_have(members):
    model, publisher = make_model(), members.publisher()
    ranks = [members.subscriber(as_shards(halves(blank_like(model), r), r)) for r in range(2)]
    publisher.publish(model)
    for rank in ranks:
        take(rank)
    publisher.close()
    seeds = list(map(members.address, ranks))
    whole = members.subscriber(blank_like(model), seeds=seeds)
    wrong = members.subscriber({"norm": np.zeros(97)}, seeds=seeds)
    take(whole)
    assert are_equal(whole.tensors, model)
    with pytest.raises(plait.InvalidError, match=r"'norm'.*float64"):
        wrong.wait(PATIENCE_S)


def test_subscribers_follow_a_restarted_publisher_even_to_a_lower_version(members):
    model, publisher = make_model(), members.publisher()
    whole = members.subscriber(blank_like(model))
    half = halves(blank_like(model), 1)
    sliced = members.subscriber(as_shards(half, 1))
    publisher.publish(model, version=100)
    take(whole), take(sliced)
    members.agents[publisher].close()
    agent = members.agent(listen=members.seed)
    with plait.Publisher(agent, "policy") as publisher:
        publisher.publish(model := make_model(1), version=90)
        assert take(whole).version == take(sliced).version == 90
    assert are_equal(whole.tensors, model)
    assert are_equal(half, halves(model, 1))


def test_a_subscriber_may_be_the_seed_and_members_need_no_listener(members):
    model = make_model()
    agent = members.agent(listen=None, bind="127.0.0.1:0")
    with plait.Subscriber(agent, "policy", blank_like(model)) as subscriber:
        members.publisher(seeds=agent.metadata()).publish(model)
        take(subscriber)
    assert are_equal(subscriber.tensors, model)


def test_members_meet_through_etcd(members, etcd_port):  # noqa: F811
    members.settings["etcd"] = f"127.0.0.1:{etcd_port}"
    members.agent("a bystander").publish()
    model = make_model()
    early = members.subscriber(blank_like(model), seeds="etcd")
    publisher = members.publisher(seeds="etcd")
    publisher.publish(model)
    take(early)
    members.agents[publisher].close()
    take(late := members.subscriber(blank_like(model), seeds="etcd"))
    assert are_equal(late.tensors, model)


@pytest.mark.parametrize("share", [0.01, 1])
def test_a_slow_subscriber_finishes_while_versions_come_faster_than_it_reads(members, relay, share):
    model, agent = make_model(shapes={"w": (1 << 19,)}), members.agent(advertise=relay.address)
    relay.open(agent.port, 0.02)
    subscriber, versions = (
        members.subscriber(blank_like(model), seeds=f"127.0.0.1:{agent.port}"),
        {},
    )
    with plait.Publisher(agent, "policy") as publisher:
        while subscriber.version is None:
            step(model, len(versions), share)
            versions[publisher.publish(model)] = model["w"].copy()
            assert len(versions) < 500
            try:
                subscriber.wait(0.03).commit()
            except plait.PendingError:
                continue
    assert np.array_equal(subscriber.tensors["w"], versions[subscriber.version])
