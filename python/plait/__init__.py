"""Moves GPU and host memory between processes and machines over every NIC they have.

    with plait.Agent("decode") as agent:
        pool = agent.register(tensor, name="kv")
        remote = agent.connect("10.0.0.2:8888").region("kv")
        agent.read(pool.blocks(mine, 32768), remote.blocks(theirs, 32768)).wait()

Sizes and offsets are in bytes, and times in seconds. Every object may be used from any thread.
"""

from typing import TYPE_CHECKING

from . import _native
from ._agent import Agent
from ._counters import Counters, Rail
from ._errors import (
    AccessError,
    AuthError,
    BusyError,
    CancelledError,
    DeadlineError,
    DeviceError,
    Error,
    ForkedError,
    InvalidError,
    LimitError,
    NoMemoryError,
    NotFoundError,
    PendingError,
    ProtocolError,
    RangeError,
    StaleError,
    SystemCallError,
    UnconfirmedError,
    UnreachableError,
)
from ._memory import Array, Grant, Pieces, Region, blocks, join, ranges
from ._notifications import Notification
from ._pairs import Pair
from ._peer import Peer
from ._receiving import Received
from ._sending import Send
from ._settings import BackendInfo, backend_info
from ._transfer import Transfer, TransferInfo

if TYPE_CHECKING:
    from ._weights import Progress, Publisher, Shard, Subscriber, Update, fused

__version__ = _native.version
__all__ = [
    "AccessError",
    "Agent",
    "Array",
    "AuthError",
    "BackendInfo",
    "BusyError",
    "CancelledError",
    "Counters",
    "DeadlineError",
    "DeviceError",
    "Error",
    "ForkedError",
    "Grant",
    "InvalidError",
    "LimitError",
    "NoMemoryError",
    "NotFoundError",
    "Notification",
    "Pair",
    "Peer",
    "PendingError",
    "Pieces",
    "Progress",
    "ProtocolError",
    "Publisher",
    "Rail",
    "RangeError",
    "Received",
    "Region",
    "Send",
    "Shard",
    "StaleError",
    "Subscriber",
    "SystemCallError",
    "Transfer",
    "TransferInfo",
    "UnconfirmedError",
    "UnreachableError",
    "Update",
    "backend_info",
    "blocks",
    "fused",
    "join",
    "ranges",
]

# Tracebacks, help() and pickles then give the public names.
for _name in globals().keys() & __all__:
    globals()[_name].__module__ = __name__

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Weights need asyncio, which takes longer to import than all the rest."""
        if name not in __all__:
            raise AttributeError(f"module 'plait' has no attribute {name!r}")
        from . import _weights

        return getattr(_weights, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
