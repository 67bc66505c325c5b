"""The types of the TypeScript package, from the OpenAPI document of the memory API."""

import json
import re

from fastapi import FastAPI

from keepfs.server.api import routes

PATH = "clients/typescript/src/types.ts"

_RENAMED = {"Record": "MemoryRecord", "Event": "MemoryEvent"}  # TypeScript has these names already
_SCALARS = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}


def text():
    app = FastAPI()
    app.include_router(routes.router)
    document = app.openapi()
    operations = {path.removeprefix(f"{routes.PREFIX}/"): each["post"] for path, each in document["paths"].items()}
    schemas = document["components"]["schemas"]
    lines = ["// Generated from the server's OpenAPI document by scripts/regenerate.py. Do not edit.", ""]
    lines += ["/** Each route of the memory API, with what it takes and gives. */", "export interface Routes {"]
    used = []
    for route, operation in operations.items():
        parts = [_schema_in(operation["requestBody"]), _schema_in(operation["responses"]["200"])]
        used += parts
        request, reply = map(_type, parts)
        lines += [*_comment(operation, "  "), f'  "{route}": {{ request: {request}; reply: {reply} }};']
    lines.append("}")
    for name in sorted(_reached(used, schemas)):
        schema = schemas[name]
        lines += ["", *_comment(schema, ""), f"export interface {_RENAMED.get(name, name)} {{"]
        for field, about in schema["properties"].items():
            mark = "" if field in schema.get("required", ()) else "?"
            lines += [*_comment(about, "  "), f"  {field}{mark}: {_type(about)};"]
        lines.append("}")
    return "\n".join(lines) + "\n"


def _schema_in(message):
    (media,) = message["content"].values()
    return media["schema"]


def _reached(start, schemas):
    found, fresh = set(), start
    while names := set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(fresh))) - found:
        found |= names
        fresh = [schemas[name] for name in names]
    return found


def _comment(schema, indent):
    described = (each["description"] for each in (schema, *schema.get("anyOf", ())) if "description" in each)
    return [f"{indent}/** {' '.join(said.split())} */" for said in [*described][:1]]


def _type(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _RENAMED.get(name, name)
    if "anyOf" in schema:
        return " | ".join(dict.fromkeys(map(_type, schema["anyOf"])))
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    match schema.get("type"):
        case None:
            return "unknown"
        case "array":
            item = _type(schema["items"])
            return f"({item})[]" if " | " in item else f"{item}[]"
        case "object":
            values = schema["additionalProperties"]
            return f"Record<string, {'unknown' if values is True else _type(values)}>"
    return _SCALARS[schema["type"]]
