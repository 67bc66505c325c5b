"""Local HTTP servers that behave as the vendors document, and fail on request.

    with FakeOpenAI() as server:
        embedder = load_embedder("openai", {"base_url": server.base_url})
        server.script(Reply(429, headers={"Retry-After": "0"}))   # the next request only
        server.outage = Reply(503)                                # every request, until set to None
        server.delay = 30                                         # seconds; cut short when the server stops
        server.dimension = 32
        server.requests[-1].body, server.texts

Vectors are hashed bags of words, so texts that share words are close.
"""

import json
import math
import re
import threading
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import responses
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict  # Names in lower case.
    body: object


@dataclass
class Reply:
    status: int = 200
    body: object = None  # Bytes are sent as they are, and anything else as JSON.
    headers: dict = field(default_factory=dict)
    trickle: float = 0  # Seconds between bytes, from the status line on.
    hang_up: bool = False


def words(text):
    return re.findall(r"\w+", text.lower())


class FakeVendor:
    def __init__(self, *, dimension=64, key=None, delay=0):
        """With a `key`, requests that lack it get a 401."""
        self.dimension = dimension
        self.key = key
        self.delay = delay
        self.outage = None
        self.requests = []
        self.stopped = threading.Event()
        self._script = deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.vendor = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.base_url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """From now on connections are refused."""
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies):
        self._script.extend(replies)

    @property
    def texts(self):
        """Every text that was sent to be embedded."""
        return [text for request in self.requests if request.body for text in _inputs(request.body)]

    def vector(self, text, dimension=None):
        counts = [0.0] * (dimension or self.dimension)
        for word in words(text) or [""]:
            counts[zlib.crc32(word.encode()) % len(counts)] += 1
        length = math.hypot(*counts)
        return [count / length for count in counts]

    def answer(self, request):
        self.requests.append(request)
        self.stopped.wait(self.delay)
        with suppress(IndexError):
            return self._script.popleft()
        if self.outage:
            return self.outage
        if refusal := self.check_headers(request.headers):
            return refusal
        if request.path not in self.routes:
            return self.error(404, "Not found")
        handler, parameters = self.routes[request.path]
        if not request.body.get("model") or request.body.keys() - parameters:
            return self.error(400, "Missing model, or unknown parameter")
        return handler(request.body)

    def check_headers(self, headers):
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return self.error(401, f"Incorrect API key provided: {headers.get('authorization')}")
        return None

    def _embeddings(self, body, dimension, *, max_inputs, max_tokens):
        # A byte counts as a token, which is the worst case.
        texts = _inputs(body)
        tokens = sum(len(text.encode()) for text in texts)
        if not 0 < len(texts) <= max_inputs or tokens > max_tokens or "" in texts:
            return self.error(400, "Invalid input")
        data = [
            {"object": "embedding", "index": index, "embedding": self.vector(text, dimension)}
            for index, text in enumerate(texts)
        ]
        # Backwards, since only the index promises the order.
        return _listing(data[::-1], body, tokens)


class FakeOpenAI(FakeVendor):
    says = "{}"
    """The model's answer, or a function from the last message to that."""

    def chat(self, body):
        if body.get("response_format") and "json" not in json.dumps(body["messages"]).lower():
            return self.error(400, "'messages' must contain the word 'json' in some form")
        choice = {"index": 0, "message": {"role": "assistant", "content": _said(self, body)}, "finish_reason": "stop"}
        return Reply(200, {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]})

    def error(self, status, message):
        return Reply(status, {"error": {"message": message, "type": "invalid_request_error"}})

    def embeddings(self, body):
        if any(len(text.encode()) > 8192 for text in _inputs(body)):
            return self.error(400, "This model's maximum context length is 8192 tokens")
        return self._embeddings(body, body.get("dimensions"), max_inputs=2048, max_tokens=300_000)

    @property
    def routes(self):
        parameters = {"model", "input", "dimensions", "encoding_format", "user"}
        chat = {"model", "messages", "response_format", "temperature"}
        return {"/v1/embeddings": (self.embeddings, parameters), "/v1/chat/completions": (self.chat, chat)}


class FakeAnthropic(FakeVendor):
    says = "{}"

    def check_headers(self, headers):
        if self.key and headers.get("x-api-key") != self.key:
            return self.error(401, "invalid x-api-key")
        return None if headers.get("anthropic-version") == "2023-06-01" else self.error(400, "anthropic-version")

    def messages(self, body):
        if "max_tokens" not in body or any(each["role"] not in ("user", "assistant") for each in body["messages"]):
            return self.error(400, "max_tokens is required, and a system prompt is a parameter")
        content = [{"type": "thinking", "thinking": "{", "signature": "s"}, {"type": "text", "text": _said(self, body)}]
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        return Reply(200, message | {"content": content, "stop_reason": "end_turn"})

    def error(self, status, message):
        kind = {401: "authentication_error", 529: "overloaded_error"}.get(status, "invalid_request_error")
        return Reply(status, {"type": "error", "error": {"type": kind, "message": message}})

    @property
    def routes(self):
        return {"/v1/messages": (self.messages, {"model", "max_tokens", "system", "messages", "temperature"})}


def _said(vendor, body):
    return vendor.says(body["messages"][-1]["content"]) if callable(vendor.says) else vendor.says


def notes_where_people_live(data):
    """A model that has one skill: a new turn that ends "in PLACE" or "to PLACE" says where its user lives."""
    asked = json.loads(data)
    old = [known["fact"] for known in asked["known"] if known["text"].startswith("Lives in")]
    found = ((turn, re.search(r"(?:in|to) (\w+)$", turn["text"])) for turn in asked["turns"] if turn["new"])
    facts = [
        {"text": f"Lives in {place[1]}", "turns": [turn["turn"]], "replaces": old} for turn, place in found if place
    ]
    return f"```json\n{json.dumps({'facts': facts})}\n```"


class FakeVoyage(FakeVendor):
    def error(self, status, message):
        return Reply(status, {"detail": message})

    def embeddings(self, body):
        dimension = body.get("output_dimension")
        if body.get("input_type") not in (None, "query", "document"):
            return self.error(400, "Invalid input_type")
        if dimension not in (None, 256, 512, 1024, 2048):
            return self.error(400, "Invalid output_dimension")
        return self._embeddings(body, dimension, max_inputs=1000, max_tokens=120_000)

    def rerank(self, body):
        """A document's relevance is the share of the query's words that it holds."""
        query, documents = body["query"], body["documents"]
        tokens = sum(len((query + text).encode()) for text in documents)
        if not 0 < len(documents) <= 1000 or len(query.encode()) > 8000 or tokens > 600_000:
            return self.error(400, "Invalid documents")
        wanted = set(words(query))
        data = [
            {"index": index, "relevance_score": len(wanted & set(words(text))) / max(len(wanted), 1)}
            for index, text in enumerate(documents)
        ]
        data.sort(key=lambda item: -item["relevance_score"])
        return _listing(data[: body.get("top_k")], body, tokens)

    @property
    def routes(self):
        embedding = {"model", "input", "input_type", "truncation", "output_dimension", "output_dtype"}
        reranking = {"model", "query", "documents", "top_k", "return_documents", "truncation"}
        return {
            "/v1/embeddings": (self.embeddings, embedding),
            "/v1/rerank": (self.rerank, reranking),
        }


def _inputs(body):
    given = body.get("input", [])
    return [given] if isinstance(given, str) else given


def _listing(data, body, tokens):
    usage = {"total_tokens": tokens}
    return Reply(200, {"object": "list", "data": data, "model": body["model"], "usage": usage})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        vendor = self.server.vendor
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = vendor.answer(Request(self.path, headers, json.loads(content or "null")))
        if reply.hang_up:
            return
        wire = _serialise(reply)
        with suppress(OSError):  # The client may have given up.
            while reply.trickle and wire and not vendor.stopped.wait(reply.trickle):
                self.wfile.write(wire[:1])
                wire = wire[1:]
            self.wfile.write(wire)

    def do_GET(self):
        self.do_POST()


def _serialise(reply):
    body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body or {}).encode()
    headers = {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}
    lines = [f"HTTP/1.0 {reply.status} {responses.get(reply.status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + body
