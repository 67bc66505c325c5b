"""What a running MCP server and a running HTTP server say that they offer.

Each offer is a `Promise`, with the names that a page of the docs must show for it to be pinned.
"""

import json
import subprocess
import urllib.error
import urllib.request

from promise.pin import Promise
from support import KEEPFS

from keepfs.server.teams import sync

_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_MCP_LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")


def mcp_offers(root):
    listed = _ask_mcp(root)
    for tool in listed["tools"]:
        name, schema = tool["name"], tool["inputSchema"]
        subject = _subject(f"tool {name}", schema.get("required", ()))
        yield Promise(subject, "(read-only)" if tool["annotations"]["readOnlyHint"] else ""), [name]
        for detail, names in _fields(schema, schema):
            yield Promise(subject, detail), [name, *names]
    for prompt in listed["prompts"]:
        name, arguments = prompt["name"], prompt.get("arguments", ())
        subject = _subject(f"prompt {name}", [one["name"] for one in arguments if one.get("required")])
        yield Promise(subject), [name]
        yield from ((Promise(subject, one["name"]), [name, one["name"]]) for one in arguments)
    uris = [one["uri"] for one in listed["resources"]] + [one["uriTemplate"] for one in listed["resourceTemplates"]]
    yield from ((Promise(f"resource {uri}"), [uri]) for uri in uris)


def route_offers(url):
    with _WITHOUT_PROXY.open(f"{url}/openapi.json", timeout=60) as reply:
        api = json.load(reply)
    yield from ((Promise(route), []) for route in _routes_outside_openapi(url))
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            body = _json_schema(operation.get("requestBody", {}))
            query = [one for one in operation.get("parameters", ()) if one["in"] == "query"]
            required = [name for option in _alternatives(body, api) for name in option.get("required", ())]
            required += [one["name"] for one in query if one.get("required")]
            subject = _subject(f"{method.upper()} {path}", required)
            yield Promise(subject), []
            yield from ((Promise(subject, f"?{one['name']}"), [path, one["name"]]) for one in query)
            yield from ((Promise(subject, detail), [path, *names]) for detail, names in _fields(body, api))
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    for detail, names in _fields(_json_schema(response), api):
                        yield Promise(subject, f"-> {detail}"), [path, *names]


def _ask_mcp(root):
    """The replies of `keepfs mcp` to each kind of listing, merged."""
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
        return {key: value for method in _MCP_LISTS for key, value in ask(method).items()}


def _routes_outside_openapi(url):
    yield "GET /openapi.json"
    yield from (f"{method} {route.path}" for route in sync.router.routes for method in route.methods)
    try:
        _WITHOUT_PROXY.open(f"{url}/mcp", b"{}", timeout=60).close()
    except urllib.error.HTTPError as refusal:
        if refusal.code == 401:  # it exists, and wants a key
            yield "POST /mcp"


def _subject(name, required):
    """What a caller must give is in the subject, so that a new required argument is a break."""
    return f"{name} ({', '.join(sorted(required))})" if required else name


def _json_schema(message):
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _alternatives(schema, document):
    """The plain schemas that a value may match, however the library spells a reference or a union."""
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _alternatives(target, document)
    parts = [part for word in ("anyOf", "oneOf", "allOf") for part in schema.get(word, ())]
    return [option for part in parts for option in _alternatives(part, document)] or [schema]


def _fields(schema, document):
    """Each field of an object, and each value that a field is limited to, with the names that it is made of."""
    for option in _alternatives(schema, document):
        for name, member in option.get("properties", {}).items():
            yield name, [name]
            for allowed in _alternatives(member, document):
                for value in [allowed["const"]] if "const" in allowed else allowed.get("enum", ()):
                    yield f"{name}={value}", [name, str(value)]
