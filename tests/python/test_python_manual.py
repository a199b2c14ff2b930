"""The samples of docs/python.md run, and it leaves nothing out."""

import re
from pathlib import Path

import pytest
import torch

import plait

MANUAL = (Path(__file__).resolve().parents[2] / "docs/python.md").read_text()
SAMPLES = [
    pytest.param(sample, id=str(number), marks=[pytest.mark.gpu] * ("torch.cuda" in sample))
    for number, sample in enumerate(re.findall(r"```python\n(.*?)```", MANUAL, re.S))
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_runs(pair, sample):
    """Samples after the first take an agent, a peer and 4 KiB on each side for granted."""
    memory = torch.zeros(4096, dtype=torch.uint8, device="cuda" if "cuda" in sample else "cpu")
    given = {"plait": plait, "torch": torch, "agent": pair.agent, "peer": pair.peer}
    sides = {"local": pair.agent.register(memory), "remote": pair.offer(bytearray(4096))}
    exec(sample, given | sides)


def test_everything_public_is_named_and_has_a_docstring():
    public = {name: getattr(plait, name) for name in plait.__all__}
    for owner in (plait.Agent, plait.Peer, plait.Region, plait.Pieces, plait.Grant, plait.Transfer):
        members = vars(owner).items()
        public |= {f"{name}(": it for name, it in members if callable(it) and name[0] != "_"}
    assert [name for name, it in public.items() if name not in MANUAL or not it.__doc__] == []
