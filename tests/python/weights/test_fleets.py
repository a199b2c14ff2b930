"""Many members at once: real processes under random faults, and simulated ones."""

import os
import sys

import chaos
import pytest


def test_no_replica_holds_a_mixed_or_wrong_version_whoever_dies_or_freezes(tmp_path):
    faults, commits = chaos.run(int(os.environ.get("TEST_SEED", 1)), 8, tmp_path)
    assert faults > 10
    assert commits > 2 * len(chaos.SUBSCRIBERS)


@pytest.mark.parametrize("ranks", [1, 40])
def test_simulated_replicas_finish_with_bounded_links_though_some_fail(
    source_dir, monkeypatch, ranks
):
    monkeypatch.setattr(sys, "path", [*sys.path, str(source_dir)])
    from bench.weights.simulation import World

    outcome = World(replicas=40, failing=4, ranks=ranks, nbytes=8 << 20, rate=4e6).run()
    assert outcome.incomplete == 0
    assert outcome.most_links <= 24 + ranks
    assert outcome.publisher_copies < 4
