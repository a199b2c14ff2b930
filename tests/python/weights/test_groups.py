"""The ranks of a group commit the same version or none."""

from functools import partial

import pytest
from members import are_equal, blank_like, make_model, step, take, together
from pairs import PATIENCE_S, wait_until
from test_relaying import as_shards, halves

import plait


class Group:
    def __init__(self, members):
        self.members, self.model, self.publisher = members, make_model(), members.publisher()
        self.tensors, self.ranks = [None, None], [None, None]
        self.start(0), self.start(1)

    def start(self, rank):
        self.tensors[rank] = halves(blank_like(self.model), rank)
        wanted = as_shards(self.tensors[rank], rank)
        self.ranks[rank] = self.members.subscriber(wanted, group="a", rank=rank, ranks=2)

    def publish(self):
        step(self.model, self.publisher.version or 0)
        self.publisher.publish(self.model)

    def wait(self):
        return [rank.wait(PATIENCE_S) for rank in self.ranks]

    def take(self, version=None):
        return [each.version for each in together(*(partial(take, r, version) for r in self.ranks))]

    def hold(self, model):
        return all(are_equal(self.tensors[rank], halves(model, rank)) for rank in range(2))


@pytest.fixture
def group(members):
    return Group(members)


def test_the_ranks_commit_the_same_versions_however_fast_those_come(group):
    def publish():
        for _ in range(30):
            group.publish()

    def follow(rank):
        versions = []
        while rank.version != 30:
            versions.append(take(rank).version)
        return versions

    _, first, second = together(publish, *(partial(follow, rank) for rank in group.ranks))
    assert first == second
    assert group.hold(group.model)


def test_no_rank_is_given_a_version_while_another_is_missing(group):
    group.ranks[1].close()
    group.publish()
    group.publisher.flush(PATIENCE_S)
    with pytest.raises(plait.PendingError, match="lacks rank 1"):
        group.ranks[0].wait(0.3)
    group.start(1)
    assert group.take() == [1, 1]


@pytest.mark.parametrize("eager", [0, 1])
def test_a_commit_that_one_rank_does_not_join_changes_nothing_and_can_be_tried_again(group, eager):
    group.publish()
    updates = group.wait()
    for update in (updates[eager], updates[1 - eager]):
        with pytest.raises(plait.DeadlineError, match="no rank has committed version 1"):
            update.commit(0.1)
    assert group.hold(blank_like(group.model))
    assert together(*(update.commit for update in updates)) == [None, None]
    assert group.hold(group.model)


@pytest.mark.parametrize("quitter", [0, 1])
@pytest.mark.parametrize("how", ["discards", "closes"])
def test_none_commits_if_one_gives_up(group, quitter, how):
    group.publish()
    updates = group.wait()
    if how == "closes":
        group.ranks[quitter].close()
    else:
        updates[quitter].discard()
    with pytest.raises((plait.CancelledError, plait.DeadlineError, plait.UnconfirmedError)):
        updates[1 - quitter].commit(0.5)
    assert group.hold(blank_like(group.model))
    if how == "closes":
        group.start(quitter)
    group.publish()
    assert group.take(version=2) == [2, 2]
    assert group.hold(group.model)


@pytest.mark.parametrize("restarted", [0, 1])
def test_a_restarted_rank_commits_its_groups_version_by_itself(group, restarted):
    group.publish()
    group.take()
    group.ranks[restarted].close()
    group.start(restarted)
    assert take(group.ranks[restarted]).version == 1
    assert group.hold(group.model)


def test_ranks_need_a_group_and_a_place_in_it(members):
    with pytest.raises(plait.InvalidError, match="name of their group"):
        members.subscriber({}, ranks=2)
    with pytest.raises(plait.InvalidError, match="no rank 2 of 2"):
        members.subscriber({}, group="a", rank=2, ranks=2)


def test_a_rank_is_told_whose_tensors_do_not_fit(group):
    group.ranks[1].close()
    group.members.subscriber({"missing": group.model["norm"]}, group="a", rank=1, ranks=2)
    group.publish()

    def explains():
        with pytest.raises(plait.PendingError) as raised:
            group.ranks[0].wait(0.05)
        return "rank 1 do not fit" in str(raised.value)

    wait_until(explains)
