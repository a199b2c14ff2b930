"""Members in processes of their own, which are killed, frozen and restarted at random.

Every version's values follow from its number, so each subscriber checks its own tensors, after each
commit and between them. To run it for longer: python chaos.py SEED SECONDS
"""

import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from members import are_equal, blank_like, make_model, step
from pairs import PATIENCE_S

import plait

SHAPES = {"embed": (2048, 256), "down": (128, 1030), "norm": (98,)}
TRAINERS = [("trainer", rank) for rank in range(2)]
SUBSCRIBERS = [
    *((f"whole {n}", 0) for n in range(3)),
    *((group, r) for group in "ab" for r in (0, 1)),
]
DENSE_EVERY = 6


def weights(version):
    model = make_model(version // DENSE_EVERY, SHAPES)
    for number in range(version % DENSE_EVERY):
        step(model, number)
    return model


def half(model, dim, rank):
    return {name: np.split(tensor, 2, dim)[rank].copy() for name, tensor in model.items()}


def shards(tensors, dim, rank):
    return {name: plait.Shard(tensor, dim, rank, 2) for name, tensor in tensors.items()}


def train(agent, seeds, rank, directory):
    publisher = plait.Publisher(agent, "policy", seeds, rank=rank, ranks=2)
    while True:
        version = (directory / "version").stat().st_size
        if version != publisher.version:
            publisher.publish(shards(half(weights(version), 0, rank), 0, rank), version)
        time.sleep(0.01)


def serve(agent, seeds, name, rank, directory):
    def part(model):
        return model if name.startswith("whole") else half(model, -1, rank)

    tensors, expected = part(blank_like(weights(0))), part(blank_like(weights(0)))
    if name.startswith("whole"):
        subscriber = plait.Subscriber(agent, "policy", tensors, seeds)
    else:
        wanted = shards(tensors, -1, rank)
        subscriber = plait.Subscriber(
            agent, "policy", wanted, seeds, group=name, rank=rank, ranks=2
        )
    with (directory / f"{name} {rank}.log").open("a", buffering=1) as log:
        print("started 0", file=log)
        while True:
            try:
                update = subscriber.wait(0.2)
                assert are_equal(tensors, expected), "the tensors changed before a commit"
                print("voting", update.version, file=log)
                update.commit(0.5)
                expected = part(weights(update.version))
                outcome = "committed"
            except plait.PendingError:
                outcome = None
            except plait.UnconfirmedError:
                outcome = "unconfirmed"
            except (plait.DeadlineError, plait.CancelledError):
                outcome = "aborted"
            assert are_equal(tensors, expected), f"the tensors are wrong after it {outcome}"
            if outcome:
                print(outcome, update.version, file=log)


def live(member, address, seeds, directory):
    agent = plait.Agent(str(member), listen=address, workers=2, same_host="off", log="off")
    if member in TRAINERS:
        train(agent, seeds, member[1], directory)
    else:
        serve(agent, seeds, *member, directory)


class Fleet(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory, self.processes, self.frozen, self.version = directory, {}, set(), 0
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(["numpy", "plait._weights"])
        self.addresses = {member: self.reserve_address() for member in TRAINERS + SUBSCRIBERS}
        self.seeds = [self.addresses[member] for member in (TRAINERS[0], *SUBSCRIBERS[:2])]
        self.callback(lambda: [self.kill(member) for member in list(self.processes)])
        (directory / "version").touch()

    def reserve_address(self):
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def advance(self):
        self.version += 1
        os.truncate(self.directory / "version", self.version)

    def kill(self, member):
        process = self.processes.pop(member)
        self.frozen.discard(member)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, f"{member} failed"

    def freeze(self, member):
        os.kill(self.processes[member].pid, signal.SIGSTOP)
        self.frozen.add(member)

    def mend(self, member):
        if member in self.frozen:
            self.frozen.remove(member)
            os.kill(self.processes[member].pid, signal.SIGCONT)
        elif member not in self.processes:
            arguments = member, self.addresses[member], self.seeds, self.directory
            self.processes[member] = self.context.Process(target=live, args=arguments, daemon=True)
            self.processes[member].start()

    def events(self, member):
        with suppress(FileNotFoundError):
            lines = (self.directory / f"{member[0]} {member[1]}.log").read_text().split("\n")[:-1]
            return [(line.split()[0], int(line.split()[1])) for line in lines]
        return []

    def converge(self):
        for member in self.addresses:
            self.mend(member)
        self.advance()
        deadline, done = time.monotonic() + PATIENCE_S, [("committed", self.version)]
        while behind := [member for member in SUBSCRIBERS if self.events(member)[-1:] != done]:
            assert all(process.is_alive() for process in self.processes.values())
            assert time.monotonic() < deadline, f"{behind} do not reach version {self.version}"
            time.sleep(0.05)

    def check_groups(self):
        """A rank lacks a version of its sibling's only if it died, or was cut off, while voting."""
        for group in "ab":
            committed, excused = defaultdict(set), defaultdict(set)
            for rank in (0, 1):
                events = self.events((group, rank))
                for (word, version), after in zip(events, [*events[1:], None], strict=True):
                    if word == "committed":
                        committed[rank].add(version)
                    elif word == "unconfirmed" or (word == "voting" and after == ("started", 0)):
                        excused[rank].add(version)
            for rank in (0, 1):
                assert committed[1 - rank] <= committed[rank] | excused[rank], (group, rank)


def run(seed, seconds, directory):
    """Returns how many faults there were, and how many commits."""
    chance, faults = random.Random(seed), 0
    with Fleet(directory) as fleet:
        fleet.converge()
        for _ in range(int(seconds / 0.1)):
            if chance.random() < 0.5:
                fleet.advance()
            time.sleep(chance.uniform(0, 0.2))
            member = chance.choice(TRAINERS + SUBSCRIBERS * 3)
            if chance.random() < 0.4 and member in fleet.processes:
                chance.choice([fleet.kill, fleet.freeze])(member)
                faults += 1
            for member in fleet.addresses:
                if chance.random() < 0.12:
                    fleet.mend(member)
        fleet.converge()
        fleet.check_groups()
        words = [word for member in SUBSCRIBERS for word, _ in fleet.events(member)]
    return faults, words.count("committed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("faults and commits:", *run(int(sys.argv[1]), float(sys.argv[2]), Path(scratch)))
