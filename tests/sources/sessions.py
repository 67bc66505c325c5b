"""Records as each host writes them into its transcripts."""

import json
from itertools import count

AT = "2026-09-01T10:00:00Z"
REJECTED = "The user doesn't want to proceed with this tool use. The tool use was rejected."
_IDS = count()


def save(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return path


def claude(content, kind="user", **more):
    about = {"type": kind, "uuid": f"u{next(_IDS)}", "sessionId": "s1", "timestamp": AT}
    return about | {"message": {"content": content}} | more


def claude_call(tool, arguments, output, is_error=False, **more):
    return [
        claude([{"type": "tool_use", "id": "t", "name": tool, "input": arguments}], "assistant"),
        claude([{"type": "tool_result", "tool_use_id": "t", "content": output, "is_error": is_error}], **more),
    ]


def claude_ran(command, status=0, output=""):
    output = f"Exit code {status}\n{output}" if status else output
    return claude_call("Bash", {"command": command}, output, bool(status))


def queue(operation, content=None):
    return {"type": "queue-operation", "operation": operation, "sessionId": "s1", "timestamp": AT, "content": content}


def codex(kind, of="event_msg", **payload):
    return {"timestamp": AT, "type": of, "payload": {"type": kind, **payload}}


def codex_meta(id, **more):
    return {"timestamp": AT, "type": "session_meta", "payload": {"id": id, **more}}


def gemini(id, kind, content, **more):
    return {"id": id, "timestamp": AT, "type": kind, "content": content, **more}


def copilot(kind, **data):
    return {"type": kind, "id": f"e{next(_IDS)}", "timestamp": AT, "data": data}
