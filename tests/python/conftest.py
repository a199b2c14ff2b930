"""Makes the built package importable, here and in child processes, and provides agents."""

import os
import sys
from pathlib import Path

import pytest
from faults.relay import Relay

HERE = Path(__file__).resolve().parent
PACKAGES = (
    Path(os.environ.get("PLAIT_BUILD_DIR", HERE.parent.parent / "build")).resolve() / "python"
)
sys.path.insert(0, str(PACKAGES))


@pytest.fixture(autouse=True)
def children_import_the_same(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{PACKAGES}:{HERE}:{HERE.parent}")


@pytest.fixture
def pair():
    from pairs import Pair

    with Pair() as agents:
        yield agents


@pytest.fixture
def relay():
    relay = Relay()
    yield relay
    relay.close()


@pytest.fixture
def held(relay):
    """A pair whose transfers of up to 32 KiB cannot end until `relay.release()`."""
    from pairs import Pair

    with Pair(advertise=relay.address, connect_timeout="60s", peer_timeout="never") as agents:
        relay.open(agents.target.port)
        agents.peer.notify(b"the link is up").wait()
        next(agents.target.notifications())
        relay.hold_answers()
        yield agents
