"""Settings as Python values, and the backends that they choose."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from . import _native
from ._errors import InvalidError

Backend = Literal["tcp", "nccl-net", "ucx"]
Setting = str | int | float | os.PathLike[str] | Sequence[str]


def _as_text(name: str, value: Setting) -> str:
    if isinstance(value, list | tuple):
        return ",".join(value)
    if isinstance(value, float):
        return "never" if value == math.inf else f"{value:f}".removesuffix(".000000")
    if isinstance(value, str | int | os.PathLike):
        return str(value)
    raise TypeError(f"setting {name} is text, a number or a list, not {type(value).__name__}")


def as_pairs(settings: Mapping[str, Setting | None]) -> tuple[str, ...]:
    given = {name: value for name, value in settings.items() if value is not None}
    pairs = {name: f"{name}={_as_text(name, value)}" for name, value in given.items()}
    for name, pair in pairs.items():
        # A UnicodeEncodeError would carry the value, which may be a secret.
        if re.search("[\ud800-\udfff]", pair):
            raise InvalidError(f"setting {name} is not text that UTF-8 can hold")
    return tuple(pairs.values())


@dataclass(frozen=True)
class BackendInfo:
    """What a backend can do and promise."""

    version: str  # of the library that it loaded, or Plait's
    cuda: bool  # it moves GPU memory, where there is a GPU
    protects: bool  # the target checks keys, rights and bounds, and can revoke
    failover: bool  # a transfer outlives the loss of a rail
    nixl: bool  # the peer may be a NIXL agent


def backend_info(name: Backend, /, **settings: Setting | None) -> BackendInfo:
    """Loads a backend as an agent with these settings would, or raises what is missing."""
    version, bits = _native.backend_describe(name, as_pairs(settings))
    return BackendInfo(version, *(bool(bits >> bit & 1) for bit in range(4)))
