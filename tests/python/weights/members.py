"""Publishers and subscribers on loopback, each with an agent of its own, and models for them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from pairs import PATIENCE_S

import plait

SHAPES = {"embed": (1000, 384), "down": (96, 1030), "norm": (97,), "scale": (), "unused": (0, 3)}


class Members(ExitStack):
    """Whoever is made first is the seed of the others, unless they are given `seeds`."""

    def __init__(self, **settings):
        super().__init__()
        self.settings = {"workers": 2, "same_host": "off", "log": "off", **settings}
        self.agents = {}
        self.seed = None

    def agent(self, name=None, **settings):
        settings = {"listen": "127.0.0.1:0", **self.settings, **settings}
        return self.enter_context(plait.Agent(name, **settings))

    def _make(self, kind, *arguments, **options):
        agent = self.agent(f"{kind.__name__.lower()} {len(self.agents)}")
        options.setdefault("seeds", [self.seed] if self.seed else [])
        member = self.enter_context(kind(agent, "policy", *arguments, **options))
        self.agents[member] = agent
        self.seed = self.seed or self.address(member)
        return member

    def publisher(self, **options):
        return self._make(plait.Publisher, **options)

    def subscriber(self, tensors, **options):
        return self._make(plait.Subscriber, tensors, **options)

    def address(self, member):
        return f"127.0.0.1:{self.agents[member].port}"

    def served_bytes(self, member):
        """Payload that others have read from it."""
        rows = self.agents[member].counters()
        return sum(row.sent_bytes for row in rows if row.served and row.rail is None)


def make_model(seed=0, shapes=SHAPES, dtype=np.uint16):
    random = np.random.default_rng(seed)
    sizes = {
        name: np.prod(shape, dtype=int) * np.dtype(dtype).itemsize for name, shape in shapes.items()
    }
    return {
        name: np.frombuffer(bytearray(random.bytes(sizes[name])), dtype).reshape(shape)
        for name, shape in shapes.items()
    }


def blank_like(model):
    return {name: np.zeros_like(tensor) for name, tensor in model.items()}


def step(model, seed, share=0.01):
    """Changes about that share of the values, in place."""
    random = np.random.default_rng([1, seed])
    for tensor in model.values():
        tensor += (random.random(tensor.shape) < share).astype(tensor.dtype)


def copy_of(model):
    return {name: tensor.copy() for name, tensor in model.items()}


def are_equal(a, b):
    return a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)


def take(subscriber, version=None):
    update = subscriber.wait(PATIENCE_S, version=version)
    update.commit(PATIENCE_S)
    return update


def together(*calls):
    """What each returns or raises."""
    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(call) for call in calls]
    return [future.exception() or future.result() for future in futures]
