"""Named tuples as JSON arrays, and back with every field checked against its annotation."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from .._errors import ProtocolError

MAX_NUMBER = 2**63 - 1
MAX_TEXT_LENGTH = 1 << 14

_Record = TypeVar("_Record")
_Reader = Callable[[Any], Any]


def _number(value: Any) -> int:
    if type(value) is not int or not 0 <= value <= MAX_NUMBER:
        raise ProtocolError("a field is not a whole number of 63 bits")
    return value


def _text(value: Any) -> str:
    if type(value) is not str or len(value) > MAX_TEXT_LENGTH:
        raise ProtocolError(f"a field is not text of at most {MAX_TEXT_LENGTH} characters")
    return value


def _switch(value: Any) -> bool:
    if type(value) is not bool:
        raise ProtocolError("a field is neither true nor false")
    return value


def _items(value: Any, count: int | None = None) -> list[Any]:
    if type(value) is not list or count not in (None, len(value)):
        raise ProtocolError("a field is not a list of the right length")
    return value


def _numbers(value: Any) -> tuple[int, ...]:
    """As the items' own reader would, but with the loops in C."""
    if set(map(type, _items(value))) - {int}:
        raise ProtocolError("a list is not of whole numbers")
    _number(min(value, default=0)), _number(max(value, default=0))
    return tuple(value)


def _texts(value: Any) -> tuple[str, ...]:
    if set(map(type, _items(value))) - {str}:
        raise ProtocolError("a list is not of texts")
    _text(max(value, key=len, default=""))
    return tuple(value)


_LISTS: dict[object, _Reader] = {tuple[int, ...]: _numbers, tuple[str, ...]: _texts}
_SCALARS: dict[object, _Reader] = {int: _number, str: _text, bool: _switch}


@cache
def _reader(kind: Any) -> _Reader:
    if kind in _SCALARS:
        return _SCALARS[kind]
    if get_origin(kind) in (Union, UnionType):
        (present,) = (_reader(each) for each in get_args(kind) if each is not NoneType)
        return lambda value: None if value is None else present(value)
    if kind in _LISTS:
        return _LISTS[kind]
    if get_origin(kind) is tuple:
        item = _reader(get_args(kind)[0])
        return lambda value: tuple(map(item, _items(value)))
    fields = [_reader(field) for field in get_type_hints(kind).values()]
    return lambda value: kind._make(
        [read(item) for read, item in zip(fields, _items(value, len(fields)), strict=True)]
    )


def convert(kind: type[_Record], value: object) -> _Record:
    record: _Record = _reader(cast(Hashable, kind))(value)
    return record


def parse(data: bytes) -> tuple[Any, bytes]:
    """The JSON at the start, and the bytes that follow it after a zero."""
    head, _, body = data.partition(b"\0")
    try:
        return json.loads(head.decode("ascii")), body
    except (ValueError, RecursionError):
        raise ProtocolError("it does not begin with JSON") from None


_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode(record: tuple[Any, ...], *body: bytes | bytearray | memoryview) -> bytes:
    return b"".join((_encode(record).encode(), b"\0", *body))


def decode(kind: type[_Record], data: bytes) -> tuple[_Record, bytes]:
    value, body = parse(data)
    return convert(kind, value), body


def numbered(items: list[_Record]) -> tuple[list[_Record], list[int]]:
    """The distinct items, and each one's position among those."""
    positions = {item: position for position, item in enumerate(dict.fromkeys(items))}
    return list(positions), list(map(positions.__getitem__, items))
