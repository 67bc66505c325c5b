"""What the person and the assistant said, out of one record of a host's transcript.

Only parts that are known to be speech are taken. That leaves out tool calls and results, reasoning, and whatever
the host or a hook put in.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from keepfs.gate.echoes import without_recalled
from keepfs.memory.feeds import Settled
from keepfs.sources.splitting import without_cut_secrets
from keepfs.sources.units import Fields, Turn, as_map
from keepfs.text.passages import passages

_SPEAKERS = {
    **dict.fromkeys(("user", "user_message", "UserMessage"), "User"),
    **dict.fromkeys(("assistant", "agent_message", "AgentMessage"), "Assistant"),
}
_NOT_SPEECH = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage", "toolUseResult")
_SPOKEN_PARTS = ("text", "Text", "input_text", "output_text")
# The tags in which hosts wrap what they add to a message. Any other tag is the speaker's own.
_WRAPPERS = (
    "system[-_]reminder|system_notification|hook_context|session_context|current_datetime|task-notification"
    "|command-(?:name|message|args)|local-command-(?:stdout|stderr|caveat)|bash-(?:input|stdout|stderr)"
    "|user-prompt-submit-hook|session-start-hook|ide_(?:opened_file|selection|diagnostics)"
    "|environment_context|user_instructions|user_shell_command|turn_aborted|subagent_notification"
    "|additional_data|attached_files|user_info"
)
WRAPPED = re.compile(rf"(?s)<({_WRAPPERS})(?: [^<>\n]*)?>(?:(?!</?\1[ >]).)*+</\1>")
_WHOLE_CHARS, _PIECE_CHARS = 32_000, 8000


def said_in(record: dict[str, Any]) -> tuple[str, str] | None:
    """The speaker, and all the text of the message."""
    kind, body = record.get("type"), as_map(record.get("message"))
    if kind == "event_msg":  # Codex's other records repeat these, among its injected context
        body = as_map(record.get("payload"))
        body = as_map(body.get("item")) if body.get("type") == "item_completed" else body
        kind = body.get("type")
    if str(kind) not in _SPEAKERS or any(map(record.get, _NOT_SPEECH)):
        return None
    return _SPEAKERS[str(kind)], text_of(body.get("content") or body.get("message"))


def text_of(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    spoken = (
        part.get("text") if isinstance(part, dict) and part.get("type", "text") in _SPOKEN_PARTS else part
        for part in parts
        if not as_map(part).get("thought")
    )
    return "\n".join(text for text in spoken if isinstance(text, str))


def turns(key: str, speaker: str, said: str, fields: Fields) -> Iterator[Turn | Settled]:
    """One episode, or for pasted material several. What keepfs itself recalled is not stored again."""
    if not (text := without_recalled(said).strip()):
        return
    if len(text) <= _WHOLE_CHARS:
        yield Turn(key=key, fields=fields | {"text": f"{speaker}: {text}"})
        return
    fields = {name: value for name, value in fields.items() if name != "id"}
    for at, piece in enumerate(without_cut_secrets(text, lambda marked: passages(marked, _PIECE_CHARS))):
        more = {"text": f"{speaker}: {piece}", "position": fields["position"] + at}
        yield piece if isinstance(piece, Settled) else Turn(key=f"{key} {at}", fields=fields | more)
