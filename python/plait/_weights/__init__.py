"""Weights: `Publisher` and `Subscriber`. docs/weights-protocol.md says how the modules fit."""

from .publisher import Publisher
from .shards import Shard, fused
from .subscriber import Progress, Subscriber, Update

__all__ = ["Progress", "Publisher", "Shard", "Subscriber", "Update", "fused"]

for _name in __all__:
    globals()[_name].__module__ = "plait"
