"""What every object that can be closed has in common."""

from typing import Self

from ._native import Handle


class Closable:
    __slots__ = ("__weakref__", "_handle")
    _handle: Handle

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
