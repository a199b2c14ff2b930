"""Times one tensor from actor to actor: driver.py RAILS DIRECTORY HOST ROUNDS.

Each line of standard input is a contender in JSON, and is answered with each round's seconds.
"""

from __future__ import annotations

import json
import sys
import time
from typing import Any

from bench.ray.cluster import cluster

NBYTES = 256 << 20
WARM_UPS = 2


def random_bits() -> Any:
    """No compression shrinks them."""
    import torch

    generator = torch.Generator().manual_seed(1)
    return torch.randint(-(2**63), 2**63 - 1, (NBYTES // 8,), generator=generator)


class Actor:
    def prepare(self, step: int) -> None:
        if not hasattr(self, "expected"):
            self.expected = random_bits()
        self.expected += step

    def give(self) -> Any:
        return self.expected

    def take(self, tensor: Any) -> None:
        """It reads every byte, or a tensor that is only mapped would cost nothing yet."""
        self.taken = tensor
        tensor.sum()

    def verify(self) -> bool:
        return bool(self.__dict__.pop("taken").equal(self.expected))


def measure(host: str, rounds: int, transport: str | None, env: dict[str, str]) -> list[float]:
    import ray

    remote = ray.remote(enable_tensor_transport=True, runtime_env={"env_vars": env})(Actor)
    source, sink = (remote.options(resources={where: 1}).remote() for where in ("a", host))
    give = source.give.options(tensor_transport=transport) if transport else source.give
    seconds = []
    for step in range(WARM_UPS + rounds):
        ray.get([actor.prepare.remote(step) for actor in (source, sink)])
        began = time.perf_counter()
        ray.get(sink.take.remote(give.remote()))
        seconds.append(time.perf_counter() - began)
        if not ray.get(sink.verify.remote()):
            raise RuntimeError(f"wrong bytes through {transport or 'the object store'}")
    ray.kill(source)
    ray.kill(sink)
    return seconds[WARM_UPS:]


def main() -> None:
    rails, directory, host, rounds = sys.argv[1:]
    answers, sys.stdout = sys.stdout, sys.stderr  # Ray prints there too
    with cluster(rails, directory):
        from plait.integrations.ray import register

        register()
        for line in sys.stdin:
            print(
                json.dumps(measure(host, int(rounds), **json.loads(line))), file=answers, flush=True
            )


if __name__ == "__main__":
    main()
