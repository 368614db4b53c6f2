"""The models' routes and schemas, as an OpenAPI 3.1 document."""

import math
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import filbert
from filbert.backend.listing import ColumnListing, VersionListing, json_types
from filbert.backend.parameters import ANY_COLUMN
from filbert.backend.tensors import STRING
from filbert.serving.json_port.settings import MAX_BODY_BYTES, MAX_ROWS
from filbert.serving.json_port.translation import Translator

JsonSchema = dict[str, Any]

_MOST_EXAMPLES = 100
_NUMBER = {"type": ["number", "null"]}


def document(versions: Iterable[Translator]) -> dict[str, Any]:
    schemas = {"Error": _object({"error": {"type": "string"}})}
    paths = {}
    for served in versions:
        # Only these characters may name a schema.
        key = re.sub(r"[^A-Za-z0-9_-]", lambda found: f".{ord(found[0]):x}.", served.name)
        schemas |= {f"{key}_Row": _row(served.listing), f"{key}_Result": _result(served.listing)}
        paths[f"/score/{quote(served.name, safe='')}"] = {"post": _operation(key, served)}
    info = {"title": "filbert", "version": filbert.__version__}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _operation(key: str, served: Translator) -> dict[str, Any]:
    row, result, error = ({"$ref": f"#/components/schemas/{name}"} for name in (f"{key}_Row", f"{key}_Result", "Error"))
    in_arrays: JsonSchema = row
    if served.listing["data_type"] != STRING:
        in_arrays = {"oneOf": [row, _numbers(len(served.listing["columns"]))]}
    failures = {
        "400": "The one row is refused, or the body is not JSON.",
        "404": "The model is not being served.",
        "413": f"The body has over {MAX_BODY_BYTES:,} bytes or {MAX_ROWS:,} rows.",
        "503": "The server is starting, or its queue is full.",
    }
    answers = {"oneOf": [result, {"type": "array", "items": {"oneOf": [result, error]}}]}
    return {
        "operationId": f"score_{key}",
        "summary": f"Score one row, or an array of them, with {served.name} (version {served.version})",
        "requestBody": {
            "required": True,
            **_content({"oneOf": [row, {"type": "array", "items": in_arrays, "maxItems": MAX_ROWS}]}),
        },
        "responses": {
            "200": {"description": "The one row's result, or a result or an error for each row.", **_content(answers)},
            **{status: {"description": meaning, **_content(error)} for status, meaning in failures.items()},
        },
    }


def _row(listing: VersionListing) -> JsonSchema:
    unread = {"description": "The model does not read it."}
    required, ignored = listing["required"], listing["ignored"]
    columns = {
        column["name"]: _cell(column, column["name"] in required) if column["is_needed"] else unread
        for column in listing["columns"]
    }
    return {
        "type": "object",
        "description": "A value that is null or left out is missing.",
        "properties": columns | {name: unread for name in ignored if name not in columns and name != ANY_COLUMN},
        "required": required,
        "additionalProperties": ANY_COLUMN in ignored or listing["data_type"] != STRING,
    }


def _cell(column: ColumnListing, is_required: bool) -> JsonSchema:
    schema: JsonSchema = {"type": column["types"] + ["null"] * (not is_required)}
    known = [
        each for each in column["categories"] if isinstance(each, str) or (each is not None and math.isfinite(each))
    ]
    if known and column["is_closed"]:
        schema["enum"] = known + [None] * (not is_required)
    elif known:
        schema["examples"] = known[:_MOST_EXAMPLES]
    return schema


def _result(listing: VersionListing) -> JsonSchema:
    labels: list[JsonSchema] = [{"type": json_types(own), "enum": own} for own in listing["labels"]] or [
        {"type": "null"}
    ]
    reason = _object({"name": {"type": "string"}, "value": _NUMBER})
    return _object(
        {
            "score": _numbers(*listing["score_dims"]) if listing["score_dims"] else _NUMBER,
            "label": labels[0] if len(labels) == 1 else {"type": "array", "prefixItems": labels},
            "reasons": {"type": "array", "items": reason},
            "version": {"type": "integer"},
        }
    )


def _numbers(count: int) -> JsonSchema:
    return {"type": "array", "items": _NUMBER, "minItems": count, "maxItems": count}


def _object(properties: dict[str, Any]) -> JsonSchema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _content(schema: JsonSchema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
