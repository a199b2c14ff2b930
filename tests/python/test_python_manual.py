"""The manual's Python samples run, and its reference leaves nothing out."""

import dataclasses
import inspect
import os
import re

import pytest
import torch
from manual import PAGES, on_loopback, samples

import plait

MANUAL = PAGES["python.md"] + PAGES["weights.md"]
SAMPLES = [
    pytest.param(sample, id=str(number), marks=[pytest.mark.gpu] * ("torch.cuda" in sample))
    for number, sample in enumerate(samples("python", "python.md"))
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_runs(pair, sample):
    """Samples after the first take for granted two agents, a peer and 4 KiB on each side."""
    memory = torch.zeros(4096, dtype=torch.uint8, device="cuda" if "cuda" in sample else "cpu")
    given = {"plait": plait, "torch": torch, "agent": pair.agent, "peer": pair.peer}
    sides = {"local": pair.agent.register(memory), "remote": pair.offer(bytearray(4096))}
    exec(sample, given | sides | {"other": pair.target})


def test_the_readmes_sample_runs(pair, monkeypatch):
    monkeypatch.setenv("PLAIT_BIND", "127.0.0.1:0")
    theirs, kv_cache = os.urandom(2 * 32768), bytearray(2 * 32768)
    pair.target.register(theirs, name="kv")
    [sample] = samples("python", "README.md")
    given = {"plait": plait, "kv_cache": kv_cache, "mine": [0, 1], "theirs": [1, 0]}
    exec(on_loopback(sample, f"127.0.0.1:{pair.target.port}"), given)
    assert kv_cache == theirs[32768:] + theirs[:32768]


def test_the_samples_for_weights_run(pair):
    whole, sliced = samples("python", "weights.md")
    address = f"127.0.0.1:{pair.target.port}"
    given = {"plait": plait, "torch": torch, "agent": pair.agent, "trainer_agent": pair.target}
    given |= {"model": torch.nn.Linear(4, 4), "served": torch.nn.Linear(4, 4)}
    exec(on_loopback(whole, address), given)
    assert torch.equal(given["served"].weight, given["model"].weight)
    given["subscriber"].close()
    rows = {"q": 64, "k": 16, "v": 16, "o": 64}
    model = {f"{name}.weight": torch.randn(count, 64) for name, count in rows.items()}
    given["publisher"].publish(model)
    exec(on_loopback(sliced, address), given)
    assert torch.equal(given["qkv"][32:40], model["k.weight"][8:])
    assert torch.equal(given["out"], model["o.weight"][:, 32:])


def test_no_other_page_has_a_sample_that_is_not_run():
    """test_backends.py runs that of ucx.md, test_packages.py that of nixl.md, and the hosts' own
    tests those of integrations.md and vllm.md."""
    pages = (
        "README.md",
        "integrations.md",
        "nixl.md",
        "python.md",
        "ucx.md",
        "vllm.md",
        "weights.md",
    )
    assert samples("python") == samples("python", *pages)


def signature(function):
    """As the manual writes it, without annotations, `self` or `/`."""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare)).replace(", /", "").replace("'", '"')


def test_everything_public_is_named_and_has_a_docstring():
    public = {name: getattr(plait, name) for name in plait.__all__}
    assert [name for name, it in public.items() if name not in MANUAL or not it.__doc__] == []


def test_each_call_stands_in_the_manual_with_its_signature():
    calls = {f"plait.{name}": getattr(plait, name) for name in plait.__all__ if name.islower()}
    owners = (plait.Agent, plait.Peer, plait.Region, plait.Pieces, plait.Grant, plait.Transfer)
    for owner in (
        *owners,
        plait.Send,
        plait.Notification,
        plait.Publisher,
        plait.Subscriber,
        plait.Update,
    ):
        for name, it in vars(owner).items():
            if callable(it) and name[0] != "_" and name != "close":
                calls[f"{owner.__name__.lower()}.{name}"] = it
    assert [name for name, it in calls.items() if not it.__doc__] == []
    assert signature(calls.pop("agent.read")) == signature(plait.Agent.write)
    classes = {name: getattr(plait, name) for name in ("Agent", "Publisher", "Shard", "Subscriber")}
    written = [f"`{name}{signature(it)}`" for name, it in (calls | classes).items()]
    assert [call for call in written if call not in MANUAL] == []


def test_each_record_stands_in_the_manual_with_its_fields():
    for record in filter(dataclasses.is_dataclass, (getattr(plait, n) for n in plait.__all__)):
        row = re.search(rf"^\| `{record.__name__}` \|(.*)", MANUAL, re.M)[1]
        assert re.findall(r"`(\w+)`", row) == [field.name for field in dataclasses.fields(record)]
