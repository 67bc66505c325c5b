"""A model that follows a script, in the four dialects that agent hosts speak. It keeps all that it is sent.

    python scripted_model.py SCRIPT.json SENT.jsonl HOST_COMMAND...

This serves on `ORIGIN` for as long as the host's command runs. harness.py starts it in a network namespace of its own,
where the port is always free and nothing but loopback exists.

A script is a list of steps, each `{"say": TEXT}` or `{"tool": NAME, "input": {...}}`. Each request that offers tools
takes the next step. The others are a host's side jobs, such as naming the session, and get a fixed answer. A step
with `tokens` reports that size for the conversation, which can make the host compact it. One with `only_for`
waits for the request that has that text as a message, and holds back any other.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

PORT = 8600
ORIGIN = f"http://127.0.0.1:{PORT}"
_LINGER_SECONDS = 5
_WAIT_SECONDS = 60
_ids = count(1)


def _id(prefix):
    return f"{prefix}_{os.urandom(6).hex()}{next(_ids)}"


def _size(step):
    return step.get("tokens", 10)


def anthropic(step, body):
    if "say" in step:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step["say"]}
    else:
        block = {"type": "tool_use", "id": _id("toolu"), "name": step["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
    usage = {"input_tokens": _size(step), "output_tokens": 1}
    message = {"id": _id("msg"), "type": "message", "role": "assistant", "model": body["model"], "content": []}
    stop = {"stop_reason": "end_turn" if "say" in step else "tool_use"}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_responses(step, body):
    if "say" in step:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step["say"]}]}
    elif isinstance(step["input"], str):
        item = {"type": "custom_tool_call", "call_id": _id("call"), "name": step["tool"], "input": step["input"]}
    else:
        namespace, _, name = step["tool"].rpartition(".")
        item = {"type": "function_call", "call_id": _id("call"), "name": name, "arguments": json.dumps(step["input"])}
        item |= {"namespace": namespace} if namespace else {}
    response = {"id": _id("resp")}
    usage = {"input_tokens": _size(step), "output_tokens": 1, "total_tokens": _size(step) + 1}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": {"id": _id("item"), **item}},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]


def openai_chat(step, body):
    if "say" in step:
        delta, finish = {"content": step["say"]}, "stop"
    else:
        function = {"name": step["tool"], "arguments": json.dumps(step["input"])}
        delta = {"tool_calls": [{"index": 0, "id": _id("call"), "type": "function", "function": function}]}
        finish = "tool_calls"
    chunk = {"id": _id("chat"), "object": "chat.completion.chunk", "model": body["model"]}
    usage = {"prompt_tokens": _size(step), "completion_tokens": 1, "total_tokens": _size(step) + 1}
    return [
        {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
    ]


def gemini(step, body):
    part = {"text": step["say"]} if "say" in step else {"functionCall": {"name": step["tool"], "args": step["input"]}}
    candidate = {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": _size(step), "candidatesTokenCount": 1, "totalTokenCount": _size(step) + 1}
    return [{"candidates": [candidate], "usageMetadata": usage}]


_DIALECTS = {
    "/messages": anthropic,
    "/responses": openai_responses,
    "/chat/completions": openai_chat,
    ":streamGenerateContent": gemini,
    ":generateContent": gemini,
}


def _is_for(step, body):
    return "only_for" not in step or f'"text": {json.dumps(step["only_for"])}' in json.dumps(body)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path = self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        dialect = next((dialect for end, dialect in _DIALECTS.items() if path.endswith(end)), None)
        if not dialect:
            self.send_error(404)
            return
        is_turn = bool(body.get("tools")) or any("even_without_tools" in step for step in self.server.steps)
        steps = self.server.steps
        with self.server.queue:
            self.server.queue.wait_for(lambda: not (is_turn and steps) or _is_for(steps[0], body), _WAIT_SECONDS)
            step = steps.pop(0) if is_turn and steps else {"say": "Done."}
            self.server.queue.notify_all()
            print(json.dumps({"is_turn": is_turn, "body": body}), file=self.server.sent, flush=True)
        events = dialect(step, body)
        if path.endswith(":generateContent"):
            self._send("application/json", json.dumps(events[0]))
        else:
            self._send("text/event-stream", "".join(map(_as_event, events)))

    def _send(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _as_event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _wait_for_orphans():
    """Some hosts end without waiting for their last hook, which would die with this namespace's first process."""
    deadline = time.monotonic() + _LINGER_SECONDS
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.02)


def main(script, sent, *command):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with open(script) as steps, open(sent, "w") as log, ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as server:
        server.steps, server.sent, server.queue = json.load(steps), log, threading.Condition()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        status = subprocess.run(command).returncode
        _wait_for_orphans()
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
