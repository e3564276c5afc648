"""Turns schemas into dataclasses for replies, and typed dictionaries for requests."""

import json
import keyword
from typing import Any

Schema = dict[str, Any]

# It would hide the built-in.
RENAMED = {"Exception": "AssuranceException"}
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
# The server leaves these out when they are empty.
EMPTY = {
    "list": "default_factory=list",
    "dict": "default_factory=dict",
    "bool": "default=False",
    "bytes": 'default=b""',
}

METHODS = {
    "CodeResult": '''
    @property
    def text(self) -> str | None:
        """The value of the cell's last expression, if it has one."""
        return next((result.text for result in self.results if result.main), None)
'''
}

IMPORTS = """
from __future__ import annotations

import dataclasses
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict
"""


def referent(schema: Schema) -> str:
    return str(schema["$ref"]).rpartition("/")[2]


def class_name(name: str) -> str:
    return RENAMED.get(name, name)


def page_item(name: str, document: Schema) -> str | None:
    """Names what a page holds, if the schema is one."""
    properties = document["components"]["schemas"][name].get("properties", {})
    if name.startswith("Page") and set(properties) == {"items", "next_cursor"}:
        return referent(properties["items"]["items"])
    return None


def reachable(document: Schema, part: str) -> list[str]:
    """Names the schemas that the operations use in their `requestBody` or their `responses`."""
    found: set[str] = set()
    pending = [operation.get(part) for path in document["paths"].values() for operation in path.values()]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            pending += node.values()
            if "$ref" in node and referent(node) not in found:
                found.add(referent(node))
                pending.append(document["components"]["schemas"][referent(node)])
    return sorted(found)


def annotation(schema: Schema, *, request: bool, module: str = "") -> str:
    """A reply's enumerations are plain strings, since a newer server may add to them."""
    if "$ref" in schema:
        return module + class_name(referent(schema))
    if unknown := {"oneOf", "anyOf", "allOf", "properties"} & set(schema):
        raise ValueError(f"a schema with {sorted(unknown)} has no Python type yet: {schema}")
    kind = schema.get("type")
    if isinstance(kind, list):
        (kind,) = set(kind) - {"null"}
    if kind is None:
        return "Any"
    if kind == "array":
        item = annotation(schema.get("items", {}), request=request, module=module)
        return f"Sequence[{item}]" if request else f"list[{item}]"
    if kind == "object":
        value = annotation(schema.get("additionalProperties") or {}, request=request, module=module)
        return f"Mapping[str, {value}]" if request else f"dict[str, {value}]"
    if request and "enum" in schema:
        return f"Literal{json.dumps(schema['enum'])}"
    if schema.get("format") == "date-time":
        return "datetime"
    return "bytes" if schema.get("contentEncoding") == "base64" else SCALARS[kind]


def docstring(text: str, indent: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\n" + indent)
    return f'{indent}"""{escaped}\n{indent}"""\n' if "\n" in text else f'{indent}"""{escaped}"""\n'


def attribute(name: str, declaration: str, schema: Schema) -> str:
    if keyword.iskeyword(name) or not name.isidentifier():
        raise ValueError(f"the property {name!r} cannot be a Python attribute")
    return f"    {name}: {declaration}\n" + (
        docstring(schema["description"], "    ") if "description" in schema else ""
    )


def model_field(name: str, schema: Schema, required: bool) -> str:
    kind = annotation(schema, request=False)
    options = []
    if empty := EMPTY.get(kind.partition("[")[0]):
        options.append(empty)
    elif not required:
        kind += " | None"
        options.append("default=None")
    # Credentials stay out of logs.
    if name == "token" or schema.get("description", "").startswith("Only "):
        options.append("repr=False")
    if len(options) == 1 and options[0].startswith("default="):
        kind += " = " + options[0].removeprefix("default=")
    elif options:
        kind += f" = dataclasses.field({', '.join(options)})"
    return attribute(name, kind, schema)


def models(document: Schema) -> str:
    # The API has a Mapping of its own.
    source = '"""What the API replies with."""\n' + IMPORTS.replace(" Mapping,", "")
    for name in reachable(document, "responses"):
        if page_item(name, document):
            continue
        schema = document["components"]["schemas"][name]
        required = schema.get("required", [])
        source += f"@dataclasses.dataclass(kw_only=True, slots=True)\nclass {class_name(name)}:\n"
        for key in dict.fromkeys([*required, *schema["properties"]]):
            source += model_field(key, schema["properties"][key], key in required)
        source += METHODS.get(name, "")
    return source


def params(document: Schema) -> str:
    source = '"""What the API takes, as dictionaries or as keyword arguments."""\n' + IMPORTS
    source += "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from typing_extensions import Required\n"
    for name in reachable(document, "requestBody"):
        schema = document["components"]["schemas"][name]
        source += f"class {class_name(name)}(TypedDict, total=False):\n"
        for key, inner in schema["properties"].items():
            kind = annotation(inner, request=True)
            source += attribute(key, f"Required[{kind}]" if key in schema.get("required", []) else kind, inner)
    return source
