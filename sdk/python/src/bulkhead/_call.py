"""One call of the API, before it is sent."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote


@dataclass
class Call:
    method: str
    path: str
    query: dict[str, Any] = field(default_factory=dict)
    body: dict[str, Any] | None = None
    content: Any = None
    content_type: str = ""
    # Whether it honours Idempotency-Key, and the caller's own key if there is one.
    keyed: bool = False
    key: str | None = None
    repeatable: bool = False


def route(template: str, **ids: str | int) -> str:
    for name, value in ids.items():
        # These would vanish from the path, and the call would reach another operation.
        if not isinstance(value, str | int) or value in ("", ".", ".."):
            raise ValueError(f"{value!r} is not a valid {name}")
    return template.format_map({name: quote(str(value), safe="") for name, value in ids.items()})
