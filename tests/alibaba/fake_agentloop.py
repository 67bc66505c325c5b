"""A local Memory API of Alibaba Cloud CMS. It checks signatures, pages, throttles, and fails on request.

    with FakeAgentLoop() as service:
        service.environment                     # the four variables that reach it
        service.fill("notes", "Likes tea.", user="ann")
        service.script(THROTTLED, Reply(502, b"<html>"))    # the next requests only
        service.outage = failure(503, "ServiceUnavailable") # every request, until set to None
        service.asynchronous = True             # adds wait for service.settle()
        service.actions, service.requests[-1].body

Routes and fields are those of the SDK. Of the error codes, only MemoryStoreAlreadyExist is known to be this
service's; the rest are those of Alibaba Cloud's gateway, or guesses.
"""

import hashlib
import hmac
import json
import re
import threading
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

KEY_ID = "test-key-id"
KEY_SECRET = "made" + "UpForTests0nly" + "Zq7Lw2Xv9Kp4"
WORKSPACE = "team"
CREATED = "2026-03-02T09:00:00Z"

_SCOPE = ("userId", "agentId", "appId", "runId")
_PART = "([^/]+)"
_ROUTES = {
    "ListMemoryStores": ("GET", ""),
    "CreateMemoryStore": ("POST", ""),
    "GetMemoryStore": ("GET", f"/{_PART}"),
    "DeleteMemoryStore": ("DELETE", f"/{_PART}"),
    "AddMemories": ("POST", f"/{_PART}/memory"),
    "GetMemories": ("POST", f"/{_PART}/memory/query"),
    "SearchMemories": ("POST", f"/{_PART}/memory/search"),
    "GetMemory": ("GET", f"/{_PART}/memory/{_PART}"),
    "DeleteMemory": ("DELETE", f"/{_PART}/memory/{_PART}"),
}


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict  # Names in lower case.
    content: bytes

    @property
    def action(self):
        return self.headers.get("x-acs-action")

    @property
    def body(self):
        return json.loads(self.content or b"{}")


@dataclass
class Reply:
    status: int = 200
    body: object = None  # Bytes are sent as they are, and anything else as JSON.
    headers: dict = field(default_factory=dict)
    applied: bool = False  # The request takes effect before this is sent.
    hang_up: bool = False
    stall: bool = False  # No answer until the server stops.


def failure(status, code, message="It went wrong.", **more):
    return Reply(status, {"code": code, "message": message, "requestId": "REQ-1"}, **more)


THROTTLED = failure(429, "Throttling.User", "Request was denied due to user flow control.")


class _Refusal(Exception):
    pass


def _require(condition, status, code, message):
    if not condition:
        raise _Refusal(failure(status, code, message))


def _words(text):
    return {word[:6] for word in re.findall(r"\w+", text.lower())}


class FakeAgentLoop:
    def __init__(self):
        self.stores = {}
        self.memories = {}
        self.requests = []
        self.outage = None
        self.asynchronous = False
        self.largest_page = 100
        self.stopped = threading.Event()
        self._pending = []
        self._nonces = set()
        self._script = deque()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.endpoint = f"127.0.0.1:{self._server.server_port}"
        self.environment = {
            "ALIBABA_CLOUD_ACCESS_KEY_ID": KEY_ID,
            "ALIBABA_CLOUD_ACCESS_KEY_SECRET": KEY_SECRET,
            "CMS_WORKSPACE": WORKSPACE,
            "CMS_ENDPOINT": self.endpoint,
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if not self.stopped.is_set():
            self.stopped.set()
            self._server.shutdown()
            self._server.server_close()

    @property
    def actions(self):
        return [request.action for request in self.requests]

    def received(self, text):
        return any(text in f"{unquote(r.path)} {r.query} {r.headers} {r.content.decode()}" for r in self.requests)

    def script(self, *replies):
        """None lets one request through."""
        self._script.extend(replies)

    def fill(self, store, *texts, user="default_user", agent="fs_agent", **fields):
        """Makes the store if it is new, and returns the memories' ids."""
        self.stores.setdefault(store, {"memoryStoreName": store, "shortTermTtl": 7})
        common = {"userId": user, "agentId": agent, "createdAt": CREATED, "updatedAt": CREATED, "metadata": {}}
        rows = [{"id": str(uuid.uuid4()), "memory": text, **common, **fields} for text in texts]
        self.memories.setdefault(store, {}).update((row["id"], row) for row in rows)
        return [row["id"] for row in rows]

    def texts(self, store):
        return [row["memory"] for row in self.memories[store].values()]

    def settle(self):
        while self._pending:
            store, body = self._pending.pop(0)
            texts = [message["content"] for message in body["messages"]]
            self.fill(store, *texts, user=body.get("userId"), agent=body.get("agentId"), appId=body.get("appId"))

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            try:
                self._authenticate(request)
                scripted = self._script.popleft() if self._script else self.outage
                if scripted and not scripted.applied:
                    return scripted
                body = self._route(request)
            except _Refusal as refusal:
                return refusal.args[0]
            return scripted or Reply(200, {"requestId": str(uuid.uuid4()).upper(), **body})

    def _authenticate(self, request):
        pattern = r"ACS3-HMAC-SHA256 Credential=(.+),SignedHeaders=(.+),Signature=(\w+)"
        given = re.fullmatch(pattern, request.headers.get("authorization", ""))
        _require(given, 400, "IncompleteSignature", "The request is not signed.")
        key_id, signed, signature = given.groups()
        _require(key_id == KEY_ID, 404, "InvalidAccessKeyId.NotFound", "Specified access key is not found.")
        needed = {name for name in request.headers if name == "host" or name.startswith("x-acs-")}
        _require(needed <= set(signed.split(";")), 400, "IncompleteSignature", "A header is not signed.")
        canonical = [
            request.method,
            request.path,
            "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(request.query.items())),
            "".join(f"{name}:{request.headers.get(name, '').strip()}\n" for name in signed.split(";")),
            signed,
            hashlib.sha256(request.content).hexdigest(),
        ]
        text = "ACS3-HMAC-SHA256\n" + hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        expected = hmac.new(KEY_SECRET.encode(), text.encode(), "sha256").hexdigest()
        _require(signature == expected, 400, "SignatureDoesNotMatch", f"The server's request is {canonical}")
        nonce = request.headers["x-acs-signature-nonce"]
        _require(nonce not in self._nonces, 400, "SignatureNonceUsed", "The nonce was used already.")
        self._nonces.add(nonce)

    def _route(self, request):
        method, rest = _ROUTES.get(request.action, (None, ""))
        route = re.fullmatch(f"/workspace/{_PART}/memorystore{rest}", request.path)
        _require(route and method == request.method, 404, "InvalidAction.NotFound", "Specified api is not found.")
        workspace, *path = map(unquote, route.groups())
        _require(workspace == WORKSPACE, 404, "WorkspaceNotExist", "The workspace does not exist.")
        _require(not path or path[0] in self.stores, 404, "MemoryStoreNotExist", "The memory store does not exist.")
        _require(not path[1:] or path[1] in self.memories[path[0]], 404, "MemoryNotExist", "No such memory.")
        handler = getattr(self, re.sub("(?=[A-Z])", "_", request.action).lower())
        return handler({**request.query, **request.body}, *path)

    def _list_memory_stores(self, given):
        size = int(given.get("maxResults", 100))
        _require(size <= 200, 400, "ParameterInvalid", "maxResults is over 200.")
        start = int(given.get("nextToken", "at+0=")[3:-1])
        end = start + min(size, self.largest_page)
        page = [{"memoryStoreName": name, "workspace": WORKSPACE} for name in list(self.stores)[start:end]]
        more = {"nextToken": f"at+{end}="} if end < len(self.stores) else {}
        return {"memoryStores": page, "total": len(self.stores), **more}

    def _create_memory_store(self, given):
        name = given.get("memoryStoreName")
        _require(name and "shortTermTtl" in given, 400, "ParameterInvalid", "A required parameter is missing.")
        _require(name not in self.stores, 400, "MemoryStoreAlreadyExist", "The memory store exists already.")
        self.stores[name], self.memories[name] = given, {}
        return {}

    def _get_memory_store(self, _, store):
        return {**self.stores[store], "workspace": WORKSPACE, "regionId": "cn-hangzhou", "createTime": CREATED}

    def _delete_memory_store(self, _, store):
        del self.stores[store], self.memories[store]
        return {}

    def _add_memories(self, given, store):
        _require(given.get("messages"), 400, "ParameterInvalid", "messages is empty.")
        self._pending.append((store, given))
        if not self.asynchronous:
            self.settle()
        return {"results": [{"eventId": str(uuid.uuid4()), "status": "PENDING", "message": "Queued."}]}

    def _in_scope(self, given, store):
        scope = {name: given[name] for name in _SCOPE if given.get(name)}
        return [row for row in self.memories[store].values() if scope.items() <= row.items()]

    def _get_memories(self, given, store):
        size, page = min(given.get("pageSize", 100), self.largest_page), given.get("page", 1)
        rows = self._in_scope(given, store)[(page - 1) * size : page * size]
        return {"results": [{**row, "hash": "0" * 32, "score": 0} for row in rows], "relations": []}

    def _search_memories(self, given, store):
        wanted = _words(given.get("query", ""))
        _require(wanted, 400, "ParameterInvalid", "query is empty.")
        rows = [{**r, "score": len(wanted & _words(r["memory"])) / len(wanted)} for r in self._in_scope(given, store)]
        best = sorted((row for row in rows if row["score"]), key=lambda row: -row["score"])[: given.get("topK", 10)]
        return {"results": [{k: v for k, v in row.items() if k != "appId"} for row in best], "relations": []}

    def _get_memory(self, _, store, id):
        row = self.memories[store][id]
        return {**row, "metadata": json.dumps(row["metadata"])}

    def _delete_memory(self, _, store, id):
        del self.memories[store][id]
        return {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url, service = urlsplit(self.path), self.server.service
        headers = {name.lower(): value for name, value in self.headers.items()}
        content = self.rfile.read(int(headers.get("content-length", 0)))
        reply = service.answer(Request(self.command, url.path, dict(parse_qsl(url.query)), headers, content))
        if reply.stall:
            service.stopped.wait()
        if reply.hang_up or service.stopped.is_set():
            self.close_connection = True
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(data),
                **reply.headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass
