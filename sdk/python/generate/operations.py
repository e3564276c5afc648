"""Turns operations into methods: all of them for the client, and a session's own for the session."""

import keyword
import re
from dataclasses import dataclass

from .schemas import IMPORTS, Schema, annotation, class_name, docstring, page_item, referent

SESSION = "/v1/sessions/{id}"
# The session has friendlier forms of these and of the file operations, written by hand.
BY_HAND = re.compile("exec.*|stream-code|start-process|attach|fork-session|terminal|tunnel")
# These need no key to be safe to repeat.
REPEATABLE = {"delete-session", "kill", "kill-session"}
# A resume issues a new token.
KEEP_SESSION = "self.info = {}\n        self.token = self.info.token or self.token\n        return self.info"

HEADER = f"""{IMPORTS}
from .. import models, params
from .._call import Call, route
from ._runtime import Content, opens
from .bodies import AsyncDownload, AsyncEvents
from .transport import AsyncTransport
from .websocket import AsyncWebSocket
"""


@dataclass
class Argument:
    key: str
    place: str  # path, query, body, content or header
    kind: str
    required: bool
    description: str = ""

    @property
    def name(self) -> str:
        if self.key == "limit" and self.place == "query":
            return "page_size"  # it does not limit an iterator
        return self.key + "_" if keyword.iskeyword(self.key) else self.key.lower().replace("-", "_")


@dataclass
class Operation:
    id: str
    method: str
    path: str
    description: str
    arguments: list[Argument]
    content_type: str
    # The transport's method that makes the call, and the class that it decodes.
    style: str
    model: str

    @property
    def name(self) -> str:
        return self.id.replace("-", "_")


def read(document: Schema) -> list[Operation]:
    return [
        Operation(
            spec["operationId"],
            method.upper(),
            path,
            "\n\n".join(filter(None, [spec["summary"] + ".", spec.get("description")])),
            *read_request(spec, document),
            *read_reply(spec, document),
        )
        for path, methods in document["paths"].items()
        for method, spec in methods.items()
    ]


def media(message: Schema) -> tuple[str, Schema]:
    content: dict[str, Schema] = message.get("content") or {"": {}}
    return next(iter(content.items()))


def read_request(spec: Schema, document: Schema) -> tuple[list[Argument], str]:
    def argument(key: str, place: str, schema: Schema, required: bool) -> Argument:
        kind = annotation(schema, request=True, module="params.")
        return Argument(key, place, kind, required, schema.get("description", ""))

    arguments = [
        argument(p["name"], p["in"], p["schema"], p.get("required", False)) for p in spec.get("parameters", [])
    ]
    if unknown := [a.key for a in arguments if a.place == "header" and a.key != "Idempotency-Key"]:
        raise ValueError(f"{spec['operationId']} has headers that the SDK cannot send yet: {unknown}")
    content_type, content = media(spec.get("requestBody", {}))
    if content_type == "application/json":
        body = document["components"]["schemas"][referent(content["schema"])]
        required = body.get("required", [])
        for key in dict.fromkeys([*required, *body["properties"]]):
            arguments.append(argument(key, "body", body["properties"][key], key in required))
    elif content_type:
        arguments.append(Argument("document" if "yaml" in content_type else "content", "content", "Content", True))
    return sorted(arguments, key=lambda a: (not a.required, a.place == "header")), content_type


def read_reply(spec: Schema, document: Schema) -> tuple[str, str]:
    status = min(spec["responses"])
    content_type, content = media(spec["responses"][status])
    if not content_type:
        return "websocket" if status == "101" else "send", ""
    if "$ref" not in content["schema"]:
        return "download", ""
    name = referent(content["schema"])
    if item := page_item(name, document):
        return "pages", "models." + class_name(item)
    return "events" if content_type == "application/x-ndjson" else "fetch", "models." + class_name(name)


def method(operation: Operation, name: str, arguments: list[Argument], call: str, then: str = "return {}") -> str:
    returns = {
        "send": "None",
        "fetch": operation.model,
        "pages": f"AsyncIterator[{operation.model}]",
        "events": f"AsyncEvents[{operation.model}]",
        "download": "AsyncDownload",
        "websocket": "AsyncWebSocket",
    }[operation.style]
    signature = ["self", *(f"{a.name}: {a.kind}" for a in arguments if a.required)]
    if optional := [f"{a.name}: {a.kind} | None = None" for a in arguments if not a.required]:
        signature += ["*", *optional]
    text = operation.description
    if described := [f"    {a.name}: {a.description}" for a in arguments if a.description]:
        text += "\n\nArgs:\n" + "\n".join(described)
    waits = operation.style != "pages"
    return (
        ("    @opens\n" if operation.style in ("events", "download", "websocket") else "")
        + f"    {'async ' * waits}def {name}({', '.join(signature)}) -> {returns}:\n"
        + docstring(text, " " * 8)
        + f"        {('{}' if returns == 'None' else then).format('await ' * waits + call)}\n"
    )


def describe_call(operation: Operation) -> str:
    def placed(place: str) -> list[Argument]:
        return [a for a in operation.arguments if a.place == place]

    def mapping(place: str) -> str:
        return "{" + ", ".join(f'"{a.key}": {a.name}' for a in placed(place)) + "}"

    path = f'"{operation.path}"'
    if placed("path"):
        path = f"route({path}, {', '.join(f'{a.key}={a.name}' for a in placed('path'))})"
    parts = [f'"{operation.method}"', path]
    parts += [f"{place}={mapping(place)}" for place in ("query", "body") if placed(place)]
    parts += [f'content={a.name}, content_type="{operation.content_type}"' for a in placed("content")]
    parts += [f"keyed=True, key={a.name}" for a in placed("header")]
    if operation.id in REPEATABLE:
        parts.append("repeatable=True")
    return f"Call({', '.join(parts)})"


def of_client(operations: list[Operation]) -> str:
    source = f'"""Every operation of the API, under its own name."""\n{HEADER}\n'
    source += "class AsyncOperations:\n    _transport: AsyncTransport\n"
    for operation in operations:
        call = f"self._transport.{operation.style}({describe_call(operation)}, {operation.model}".rstrip(", ") + ")"
        source += method(operation, operation.name, operation.arguments, call)
    return source


def of_session(operations: list[Operation]) -> str:
    source = f'"""The operations on one session, with its ID filled in."""\n{HEADER}'
    source += "from .operations import AsyncOperations\n"
    source += "class AsyncSessionOperations:\n    _client: AsyncOperations\n    id: str\n    info: models.Session\n"
    source += "    token: str | None\n"
    for operation in operations:
        if (
            not operation.path.startswith(SESSION + "/")
            or BY_HAND.fullmatch(operation.id)
            or "/files" in operation.path
        ):
            continue
        arguments = [a for a in operation.arguments if a.key != "id"]
        passed = ["self.id", *(f"{a.name}={a.name}" for a in arguments)]
        call = f"self._client.{operation.name}({', '.join(passed)})"
        then = KEEP_SESSION if operation.model == "models.Session" else "return {}"
        source += method(operation, operation.name.removesuffix("_session"), arguments, call, then)
    return source
