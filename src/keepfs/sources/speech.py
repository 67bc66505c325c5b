"""What a transcript holds, in the same terms for every host, and how a speaker's words are told from a host's."""

from __future__ import annotations

import re

from keepfs.learning.voice import without_attachments
from keepfs.model.value import Value

# The tags in which hosts wrap what they add to a message. Any other tag is the speaker's own.
_WRAPPERS = (
    "system[-_]reminder|system_notification|hook_context|session_context|current_datetime|task-notification"
    "|command-(?:name|message|args)|local-command-(?:stdout|stderr|caveat)|bash-(?:input|stdout|stderr)"
    "|user-prompt-submit-hook|session-start-hook|ide_(?:opened_file|selection|diagnostics)"
    "|environment_context|user_instructions|user_shell_command|turn_aborted|subagent_notification"
    "|additional_data|attached_files|user_info|teammate-message|state_snapshot|skill-context"
)
_WRAPPED = re.compile(rf"(?s)<({_WRAPPERS})(?: [^<>\n]*)?>(?>(?!</?\1[ >]).)*+</\1>")
# What hosts say in the user's name with no field that tells it from a prompt.
_MARKERS = re.compile(r"(?m)^\[Request interrupted by user[^\]\n]*\]|\A(?:System: )?Please continue\.\Z")


class Speech(Value):
    speaker: str
    text: str
    key: str
    """Identifies the message. It is the same in every fork of the conversation, whatever the session's id."""
    former_keys: tuple[str, ...] = ()
    """Other keys under which it may be stored already."""
    at: str | None = None
    line: int | None = None
    serial: int = 0
    """Rises through a transcript, and stays the same as that grows."""
    how: str = "prompt"
    """For the user: `prompt`, `command`, `queued` while the agent worked, `rejection` of a tool, or `answer`."""


class Command(Value):
    """A shell command that the agent ran to its end."""

    command: str
    failed: bool
    output: str
    """The end of its output, if it failed."""
    follows_edit: bool
    """Whether the agent edited a file since the command before."""
    at: str | None = None
    line: int | None = None
    serial: int = 0


def own_words(text: str) -> str:
    """A message or a prompt without the host's additions and attached files."""
    text = _WRAPPED.sub("", without_attachments(text)).strip()
    return _MARKERS.sub("", text).strip()


def without_pastes(text: str) -> str:
    """The text without what the host has marked as pasted."""
    return re.sub(r"(?s)<pasted_content[ >].*?(?:</pasted_content[^<>]*>|\Z)", "", text).strip()
