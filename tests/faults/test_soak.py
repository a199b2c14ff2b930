from soak import RAILS, Soak


def test_a_short_soak_keeps_every_promise(rails, stage):
    soak = Soak(stage, rails.up(*["200mbit"] * len(RAILS)), seed=1)
    soak.run(seconds=15)
    print(soak.summary())
    soak.check_levels()
    assert soak.counts["transfers ok"] > 0
    assert soak.counts["cuts"] > 0
