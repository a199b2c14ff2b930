"""Two-phase commit among the ranks of a group, led by rank 0. It does no I/O.

A round begins when all hold one version and a rank asks for it. Each *locks* that version, so that
it keeps it. Once all have, the round is *ready* and `wait` returns. `commit` votes *yes*, and when
all have, the round's phase is *commit*. A *no*, or the loss of a rank, makes it *abort* instead.
Only rank 0 decides, so a rank that votes no after yes may still have to commit.
"""

from __future__ import annotations

import random
from collections.abc import Mapping
from typing import NamedTuple

from .messages import Ballot, Key, Round

LOCK, READY, COMMIT, ABORT = "lock", "ready", "commit", "abort"
LOCKED, YES, NO, DONE = "locked", "yes", "no", "done"


class Rank(NamedTuple):
    id: int
    holds: Key | None
    ballot: Ballot


class Agreement:
    def __init__(self, member: int, rank: int, ranks: int, chance: random.Random) -> None:
        self.ballot = Ballot()
        self.round: Round | None = None  # the latest that this rank has had a part in
        self.may_switch = True
        self._member, self._rank, self._ranks, self._chance = member, rank, ranks, chance
        self._voted_yes = False

    def set(self, **fields: Key | int | str | Round | None) -> None:
        self.ballot = self.ballot._replace(**fields)  # type: ignore[arg-type]

    def ready(self) -> Round | None:
        if self.round and self.round.phase == READY and self.ballot.vote == LOCKED:
            return self.round
        return None

    def vote_yes(self) -> None:
        self._voted_yes = True
        self.set(vote=YES)

    def withdraw(self) -> None:
        if self.ballot.vote in (LOCKED, YES):
            self.set(vote=NO)

    def finish(self) -> None:
        """After this rank has acted on a decision to commit, or has given up waiting for one."""
        self._voted_yes = False
        self.set(vote=DONE if self.round and self.round.phase in (COMMIT, ABORT) else NO)

    def advance(self, holds: Key | None, others: Mapping[int, Rank]) -> None:
        """To be called after any change, of this rank's or of another's."""
        before = None
        while before != self.ballot:
            before = self.ballot
            ranks = {**others, self._rank: Rank(self._member, holds, self.ballot)}
            if self._rank == 0:
                self._lead(ranks)
                ranks[0] = Rank(self._member, holds, self.ballot)
            self._follow(holds, ranks)
        self.may_switch = not self._is_locked() and not self._is_awaited(holds, ranks)

    def _is_locked(self) -> bool:
        return self._voted_yes or self.ballot.vote in (LOCKED, YES)

    def _is_awaited(self, holds: Key | None, ranks: Mapping[int, Rank]) -> bool:
        """A rank that is ahead lets the others catch up, or they might never hold the same."""
        if holds is None or len(ranks) < self._ranks:
            return False
        is_ahead = all(rank.holds is None or rank.holds <= holds for rank in ranks.values())
        return is_ahead and _is_wanted(holds, ranks)

    def _lead(self, ranks: Mapping[int, Rank]) -> None:
        proposal = self.ballot.proposal
        members = tuple(ranks[rank].id for rank in sorted(ranks))
        votes = {
            rank.ballot.vote if proposal and rank.ballot.round == proposal.id else ""
            for rank in ranks.values()
            if proposal and rank.id in proposal.members
        }
        if proposal and proposal.phase in (LOCK, READY):
            if members != proposal.members or NO in votes:
                self.set(proposal=proposal._replace(phase=ABORT))
            elif votes == {YES}:
                self.set(proposal=proposal._replace(phase=COMMIT))
            elif votes <= {LOCKED, YES}:
                self.set(proposal=proposal._replace(phase=READY))
        elif len(members) == self._ranks and votes <= {
            DONE
        }:  # so no decision is overwritten unseen
            key = ranks[0].holds
            if key and all(rank.holds == key for rank in ranks.values()) and _is_wanted(key, ranks):
                self.set(proposal=Round(1 + self._chance.getrandbits(62), key, members, LOCK))

    def _follow(self, holds: Key | None, ranks: Mapping[int, Rank]) -> None:
        proposal = ranks[0].ballot.proposal if 0 in ranks else None
        if self.round and self.round.phase in (LOCK, READY):
            self._check_leader(self.round, ranks)
        if proposal is None or self._member not in proposal.members:
            return
        if proposal.id != self.ballot.round:
            if self._voted_yes:  # in a round of an earlier rank 0, and it has yet to act on that
                return
            vote = LOCKED
            if holds != proposal.key or proposal.phase != LOCK:
                vote = NO
            elif self.ballot.committed == proposal.key:  # it only helps a rank that has restarted
                vote = YES
            self.set(round=proposal.id, vote=vote)
        self.round = proposal
        if proposal.phase == ABORT or (proposal.phase == COMMIT and not self._voted_yes):
            self.finish()

    def _check_leader(self, round: Round, ranks: Mapping[int, Rank]) -> None:
        """Without its rank 0, a round ends for a rank that has promised nothing, or that can tell
        from another what was decided."""
        if 0 in ranks and ranks[0].id == round.members[0]:
            return
        decided = any(
            rank.ballot[3:5] == (round.id, DONE) and rank.ballot.committed == round.key
            for rank in ranks.values()
        )
        if self._voted_yes and decided:
            self.round = round._replace(phase=COMMIT)
        elif not self._voted_yes:
            self.withdraw()


def _is_wanted(key: Key, ranks: Mapping[int, Rank]) -> bool:
    lacking = [rank.ballot for rank in ranks.values() if rank.ballot.committed != key]
    asked = [ballot.asks for ballot in lacking if ballot.asks is not None]
    return bool(asked) and key.number >= max(asked) and all(key != each.passed for each in lacking)
