"""Converts between JSON and Python values."""

import base64
import dataclasses
import functools
import json
import re
import types
import typing
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from . import models
from .errors import BulkheadError, ProtocolError, error_for

T = TypeVar("T")


def encode(body: Mapping[str, Any]) -> bytes:
    given = {name: value for name, value in body.items() if value is not None}
    return json.dumps(given, default=_plain, allow_nan=False).encode()


def encode_query(query: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value if isinstance(value, str | int | float) else _plain(value)
        for name, value in query.items()
        if value is not None
    }


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.astimezone()).isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray | memoryview):
        return list(value)
    raise TypeError(f"the API takes no {type(value).__name__} here")


@dataclasses.dataclass
class Page(typing.Generic[T]):
    items: list[T]
    next_cursor: str


def decode(model: type[T], data: bytes | str) -> T:
    """Fields that the model lacks are passed over: they come from a newer server."""
    try:
        return typing.cast("T", _convert(model, json.loads(data)))
    except (ValueError, TypeError, AttributeError) as error:
        raise ProtocolError(f"the reply is not a valid {model.__name__}: {error}") from error


def decode_page(model: type[T], data: bytes) -> Page[T]:
    try:
        page = json.loads(data)
        return Page([_convert(model, item) for item in page["items"]], page["next_cursor"])
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise ProtocolError(f"the reply is not a valid page of {model.__name__}: {error!r}") from error


def decode_refusal(status: int, data: bytes) -> BulkheadError:
    try:
        return error_for(decode(models.Problem, data))
    except ProtocolError:
        return ProtocolError(f"the server answered {status}: {data[:200]!r}")


@functools.cache
def _fields(model: type) -> dict[str, Any]:
    return typing.get_type_hints(model, localns={})


def _convert(kind: Any, value: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _convert(inner[0], value)
    if origin is list:
        return [_convert(inner[0], item) for item in value]
    if origin is dict:
        return {name: _convert(inner[1], item) for name, item in value.items()}
    if kind is datetime:
        return _parse_time(value)
    if kind is bytes:
        return base64.b64decode(value, validate=True)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = _fields(kind)
        return kind(**{k: _convert(fields[k], v) for k, v in value.items() if k in fields and v is not None})
    return value


def _parse_time(text: str) -> datetime:
    # Python 3.10 reads neither Z nor a fraction of any length.
    text = re.sub(r"\.(\d+)", lambda found: "." + found[1][:6].ljust(6, "0"), text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
