"""What a running MCP server and a running HTTP server say that they offer, less the words and the schemas' dialect."""

import json
import subprocess
import urllib.error
import urllib.request

from support import KEEPFS

from keepfs.server.teams import sync

_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def mcp_lines(root):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "promise", "version": "1"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*KEEPFS, "mcp", "--root", root], **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def ask(method, **params):
            send(id=method, method=method, params=params)
            return next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == method)["result"]

        ask("initialize", **hello)
        send(method="notifications/initialized")
        for tool in ask("tools/list")["tools"]:
            name = f"tool {tool['name']}"
            yield from _operation(
                name + " (read-only)" * tool["annotations"]["readOnlyHint"], name, tool["inputSchema"]
            )
        for prompt in ask("prompts/list")["prompts"]:
            arguments = prompt.get("arguments", ())
            yield f"prompt {prompt['name']}{_needs(one['name'] for one in arguments if one.get('required'))}"
            yield from (f"prompt {prompt['name']} takes {one['name']}" for one in arguments)
        templates = [one["uriTemplate"] for one in ask("resources/templates/list")["resourceTemplates"]]
        instances = tuple(template.partition("{")[0] for template in templates)
        fixed = [one["uri"] for one in ask("resources/list")["resources"] if not one["uri"].startswith(instances)]
        yield from (f"resource {uri}" for uri in (*templates, *fixed))


def http_lines(url):
    with _LOCAL.open(f"{url}/openapi.json", timeout=60) as reply:
        api = json.load(reply)
    yield "GET /openapi.json"
    try:
        _LOCAL.open(f"{url}/mcp", b"{}", timeout=60).close()
    except urllib.error.HTTPError as refusal:
        yield from ["POST /mcp"] * (refusal.code == 401)
    yield from (f"{method} {route.path}" for route in sync.router.routes for method in route.methods)
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield from _operation(route, route, _body(operation.get("requestBody", {})), api)
            for one in operation.get("parameters", ()):
                if one["in"] != "path":
                    yield f"{route} takes {one['in']} {one['name']}" + " (required)" * one.get("required", False)
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    yield f"{route} gives {status}"
                    yield from (f"{route} gives {field}" for field in _fields(_body(response), api))


def _operation(title, name, schema, document=None):
    document = document or schema
    yield title + _needs(one for option in _options(schema, document) for one in option.get("required", ()))
    yield from (f"{name} takes {field}" for field in _fields(schema, document))


def _needs(names):
    return f" needs {', '.join(names)}" if (names := sorted(names)) else ""


def _body(message):
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _options(schema, document):
    """The plain schemas that a value may match, however the library spells a reference or a union."""
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _options(target, document)
    parts = [part for word in ("anyOf", "oneOf", "allOf") for part in schema.get(word, ())]
    return [option for part in parts for option in _options(part, document)] or [schema]


def _fields(schema, document, path=""):
    options, types = _options(schema, document), set()
    for option in options:
        types |= {kind} if isinstance(kind := option.get("type", "any"), str) else set(kind)
        values = [option["const"]] if "const" in option else option.get("enum", ())
        yield from (f"{path} = {value}" for value in values if value is not None)
        if "items" in option:
            yield from _fields(option["items"], document, f"{path}[]")
        for name, member in option.get("properties", {}).items():
            yield from _fields(member, document, f"{path}.{name}".lstrip("."))
    if path and not any("items" in option or "properties" in option for option in options):
        yield f"{path}: {' | '.join(sorted(types))}"
