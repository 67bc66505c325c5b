"""The formats that `import` knows, and how to recognise each."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from importlib import import_module
from itertools import islice
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.model.offers import EMPTY, Settled
from keepfs.sources import chat_exports, documents, json_records
from keepfs.sources.dialects import host_of
from keepfs.sources.rule_places import RULE_PLACES, is_rules_file, rule_files
from keepfs.sources.units import Found, ImportContext, Unit
from keepfs.system.files import as_text

# For each format: its function in `readers`, and a description for the user.
FORMATS = {
    "jsonl": ("jsonl.read", 'keepfs\'s own export, or any {"text": ...} on each line'),
    "csv": ("spreadsheet.read", "a table with a `text` column"),
    "memofs": ("memofs.read", "a .memofs folder"),
    "avm": ("avm.read", "avm.db"),
    "mem0": ("mem0.read", "what get_all or the hosted API returns, or its plugin's markdown"),
    "mem0-clients": ("mem0.read_for_clients", "the same, for a server that mem0's clients will call"),
    "mcp-memory": ("mcp_memory.read", "the reference MCP server's memory.jsonl"),
    "basic-memory": ("basic_memory.read", "its folder of notes"),
    "claude-memory": ("claude_memory.read", "Claude Code's memory folder"),
    "rules": ("rules.read", "CLAUDE.md, AGENTS.md or another agent's rules, or a folder that has them"),
    "markdown": ("notes.read", "any markdown or text file, or a folder of them"),
    "claude-transcript": ("transcripts.read", "a Claude Code session, or a folder of them"),
    "codex-transcript": ("transcripts.read_codex", "a Codex session, or a folder of them"),
    "gemini-transcript": ("transcripts.read", "a Gemini CLI session, or a folder of them"),
    "copilot-transcript": ("transcripts.read", "a Copilot session's events.jsonl, or a folder of them"),
    "cursor-transcript": ("transcripts.read", "a Cursor agent's transcript, or a folder of them"),
    "chat": ("chat.read", "messages as JSON, each with a role and content, or ChatGPT's or Claude's export"),
}
_LACKS = {
    "csv": "it has a header and no rows",
    "memofs": "it has no notes, and its core is the untouched template",
    "rules": "it has no text but what keepfs generated",
    "chat": "it has no text from a person or an assistant. System and tool messages are left out",
    "transcript": "it has nothing that you or the assistant said. Subagents' sessions, tool calls and injected "
    "context are left out",
}
_SAMPLED_RECORDS = 200
_SAMPLED_FILES = 50
_SPEAKER_KEYS = {"role", "speaker", "sender", "author", "from"}
_SPEECH_KEYS = {"content", "text", "value", "parts"}
_TEXT_COLUMN = re.compile(r'(?i)(?:^|[,;\t])"?text"?[,;\t\r\n]')


def reader(name: str) -> Callable[[str, ImportContext], Iterator[Found]]:
    if name not in FORMATS:
        raise InvalidInputError(f"There is no format {limits.echo(name)}. {_list_of_formats()}")
    module, _, function = FORMATS[name][0].partition(".")
    read: Callable[[str, ImportContext], Iterator[Found]] = getattr(
        import_module(f"keepfs.sources.readers.{module}"), function
    )
    return read


def or_why_not(found: Iterator[Found], path: str, format: str) -> Iterator[Found]:
    """What a reader found. If that is nothing at all, a remark that says so."""
    is_empty = True
    for place, value in found:
        is_empty = is_empty and isinstance(value, Unit) and not value.parts
        yield place, value
    if is_empty:
        lack = _LACKS.get(format.rpartition("-")[2], "it has no record with any text")
        yield (path, None), Settled(outcome=EMPTY, reason=f"Nothing was stored: read as {format}, {lack}.")


def recognise(path: str) -> str:
    """The format of a file or folder. An unknown one raises InvalidInputError, with the list of formats."""
    if name := format_of(path):
        return name
    hint = ""
    if os.path.isdir(path):
        hint = " It has no markdown or text file."
    elif path.lower().endswith((".json", ".jsonl")):
        with closing(json_records.records(path)) as found:
            _, first = next(found)
        if isinstance(first, InvalidInputError):
            hint = f" {first}"
    raise InvalidInputError(f"{path} is in no format that keepfs knows.{hint} {_list_of_formats()}")


def _list_of_formats() -> str:
    return f"--from takes: {'; '.join(f'{name} ({what})' for name, (_, what) in FORMATS.items())}."


def format_of(path: str) -> str | None:
    return _of_folder(path) if os.path.isdir(path) else _of_file(path)


def _of_folder(path: str) -> str | None:
    def has(*names: str) -> bool:
        return any(os.path.exists(os.path.join(path, name)) for name in names)

    name = os.path.basename(os.path.abspath(path))
    if has(".memofs") or name == ".memofs" or (has("manifest.json") and has("memory/notes.md", "memory/core.md")):
        return "memofs"
    if chat_exports.files_in(path):
        return "chat"
    if has("MEMORY.md") or name.startswith("agent-memory"):
        return "claude-memory"
    if any(_of_markdown(note) == "basic-memory" for note in islice(documents.walk(path, (".md",)), _SAMPLED_FILES)):
        return "basic-memory"
    is_vault = has(".obsidian", "logseq/config.edn") and not has(".keepfs")
    if not is_vault and (
        has(*RULE_PLACES) or name in ("rules", ".cursor") or is_rules_file(os.path.join(path, "a.md"))
    ):
        return "rules"
    if not is_vault and has(".git", ".keepfs") and any(rule_files(path)):
        return "rules"
    sessions = map(_of_json, islice(documents.walk(path, (".jsonl",)), _SAMPLED_FILES))
    notes = "markdown" if any(documents.walk(path, documents.SUFFIXES)) else None
    return next((found for found in sessions if found and found.endswith("-transcript")), notes)


def _of_file(path: str) -> str | None:
    name = os.path.basename(path).lower()
    if is_rules_file(path):
        return "rules"
    if name == "memory.md":
        return "claude-memory"
    with open(path, "rb") as file:
        start = file.read(16)
    if start == b"SQLite format 3\0":
        from keepfs.sources.readers.avm import is_avm

        return "avm" if is_avm(path) else None
    if name.endswith(".zip"):
        return "chat"
    if name.endswith((".csv", ".tsv")):
        return "csv"
    if name.endswith(documents.SUFFIXES) and not name.endswith(".txt"):
        return _of_markdown(path) or "markdown"
    if found := _of_json(path):
        return found
    if _TEXT_COLUMN.search((text := _start(path))[:300]):
        return "csv"
    is_plain = "." not in name and "\0" not in text and not text.lstrip().startswith(("{", "["))
    return "markdown" if is_plain or name.endswith(".txt") else None


def _of_markdown(path: str) -> str | None:
    with suppress(OSError):
        head = re.match(r"\s*(?:#.*\n\s*)?---[ \t]*\n((?:.*\n)*?)---", _start(path).replace("\r", "\n"))
        keys = set(re.findall(r"(?m)^(\w+):", head[1].lower())) if head else set()
        if {"permalink", "type"} <= keys and "layout" not in keys:
            return "basic-memory"
        if {"id", "created_at"} <= keys:
            return "mem0"
    return None


def _of_json(path: str) -> str | None:
    is_empty = True
    with closing(json_records.records(path)) as found:
        for _, record in islice(found, _SAMPLED_RECORDS):
            is_empty = False
            if isinstance(record, dict) and (name := _of_record(record, path)):
                return name
    is_damaged = re.match(r'\s*\{"(?:text|keepfs)"', _start(path))
    return "jsonl" if is_empty or is_damaged else None


def _of_record(record: dict[str, Any], path: str) -> str | None:
    keys = {key.strip().lower() for key in record}
    if "text" in keys and (keys.isdisjoint(("role", "speaker", "sender")) or json_records.is_lines(path)):
        return "jsonl"
    if host := host_of(record):
        return f"{host}-transcript"
    if keys & {"entitytype", "relationtype"}:
        return "mcp-memory"
    if "memory" in keys or {"data", "hash"} <= keys:
        return "mem0"
    is_chat = (keys & _SPEAKER_KEYS and keys & _SPEECH_KEYS) or keys & {"messages", "chat_messages", "mapping"}
    return "chat" if is_chat or isinstance(record.get("conversations"), list) else None


def _start(path: str) -> str:
    with open(path, "rb") as file:
        start = file.read(8192)
    return as_text(start, "ignore")
