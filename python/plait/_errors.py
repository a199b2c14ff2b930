"""One exception class for each status of the library."""

from typing import ClassVar, Literal

from . import _native

Advice = Literal["retry", "refresh", "give-up"]
_ADVICE: tuple[Advice, ...] = ("retry", "retry", "refresh", "give-up")


class Error(Exception):
    """The base of every failure.

    `advice` is "retry" if the same call may work later, "refresh" if the peer's metadata must be
    loaded again first, and otherwise "give-up".
    """

    advice: ClassVar[Advice] = "give-up"

    def __init_subclass__(cls, status: int | None = None) -> None:
        if status is not None:
            cls.advice = _ADVICE[_native.advice(status)]
            _native.error_classes[status] = cls


class PendingError(Error, TimeoutError, status=1):
    """The wait ended first. The transfer still runs, and still uses its memory."""


class InvalidError(Error, ValueError, status=-1):
    """A bad argument or setting."""


class RangeError(Error, IndexError, status=-2):
    """A piece or an index lies outside its region or list."""


class AccessError(Error, status=-3):
    """The region's rights, or read-only memory, forbid the operation."""


class NotFoundError(Error, LookupError, status=-4):
    """The peer has no such region."""


class StaleError(Error, status=-5):
    """The peer restarted, or an agent, peer, region or grant was closed."""


class UnreachableError(Error, ConnectionError, status=-6):
    """No rail reaches the peer."""


class DeadlineError(Error, TimeoutError, status=-7):
    """The transfer's deadline passed, and it has ended."""


class CancelledError(Error, status=-8):
    """The transfer was cancelled, or its peer or agent was closed."""


class UnconfirmedError(Error, status=-9):
    """The peer could not be asked: its memory may yet be written, and it may have been notified."""


class BusyError(Error, status=-10):
    """The peer has no room now: its notification queue is full, say."""


class LimitError(Error, status=-11):
    """Something is larger than a stated limit."""


class AuthError(Error, status=-12):
    """The peer did not let us in, or is not who it should be."""


class ProtocolError(Error, status=-13):
    """Damaged metadata, or not a Plait peer of this version."""


class DeviceError(Error, status=-14):
    """CUDA is missing or failed, here or at the peer."""


class NoMemoryError(Error, MemoryError, status=-15):
    """Memory ran out."""


class SystemCallError(Error, OSError, status=-16):
    """The operating system refused: a port is in use, say."""


class ForkedError(Error, status=-17):
    """The object was made before a fork, and belongs to the parent process."""
