"""Keep the session's hand-over up to date. Each hook adds what it sees, so a session that is killed loses nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from keepfs.agents.hooks.call import Call
from keepfs.agents.hooks.outcome import command_line, commands_of, outcome_of
from keepfs.agents.hooks.payload import is_editing, touched_files
from keepfs.errors import InvalidInputError
from keepfs.memory.receipts import checksum
from keepfs.model.handover import Handover
from keepfs.text.words import chunks, words_of

Change = Callable[[Handover], Handover]

_TASK_CHARS, _SAID_CHARS, _ITEM_CHARS = 220, 240, 110
_MOST_FILES, _MOST_TODOS, _MOST_FAILING = 30, 8, 2
_TASK_WORDS = 3  # fewer only steer, as "go on" does
# The hosts' tools for a whole to-do list, and what each calls the list and an item's text.
_LISTS = ("todos", "plan", "todoList")
_ITEMS = ("content", "step", "description", "title")
_CLOSED = ("completed", "cancelled", "deleted")


def keep(call: Call, *, waits: bool = True) -> None:
    payload = call.payload
    change = None
    if payload.moment == "prompt" and not payload.subagent:
        change = _on_prompt(call)
    elif payload.moment in ("tool", "failure"):
        change = _on_command(call) if command_line(payload) else _on_todos(call) or _on_edit(call)
    elif payload.moment == "stop" and not payload.subagent:
        change = _on_stop(call)
    if change and call.learns:
        with call.receipts.locked() if waits else nullcontext():
            call.hooks.handovers.change(payload.session, change, is_new_task=payload.moment == "prompt")


def _on_prompt(call: Call) -> Change:
    from keepfs.learning.plain import asked_to_keep
    from keepfs.learning.voice import GAP, own_words

    # "Remember this" is no part of the task, and the gate would refuse the whole text for it.
    own = own_words(call.payload.prompt).replace(asked_to_keep(call.payload.prompt) or "", "")
    own = re.sub(rf"{GAP}[\s{GAP}]*", "… ", own)
    is_task = sum(len(words_of(chunk)) for chunk in chunks(own[:_TASK_CHARS])) >= _TASK_WORDS
    if request := call.asking.current():  # a prompt that only asks to remember something is told as a memory
        is_task = is_task and all(sentence.text.split() != own.split() for sentence in request.sentences)

    def change(old: Handover) -> Handover:
        task = call.hooks.handovers.shortened(own, _TASK_CHARS) if is_task else ""
        tasks = (*old.tasks[:1], task) if task and task not in old.tasks else old.tasks
        lessons = {*old.lessons, *([checksum(task)] if request else [])}
        kept = tuple(each for each in map(checksum, tasks) if each in lessons)
        return old.replace(tasks=tasks, lessons=kept, said="" if task else old.said)

    return change


def _on_stop(call: Call) -> Change:
    def change(old: Handover) -> Handover:
        prose = re.sub(r"(?s)```.*?(?:```|\Z)", "", call.payload.said)
        said = call.hooks.handovers.shortened(prose, _SAID_CHARS) if old.tasks or old.has_work else ""
        return old.replace(said=said or old.said)

    return change


def _on_edit(call: Call) -> Change | None:
    payload = call.payload
    if payload.moment == "failure" or not is_editing(payload.tool_name):
        return None
    return lambda old: _with_files(call, old, touched_files(payload.tool_input, call.folder))


def _with_files(call: Call, old: Handover, paths: list[str]) -> Handover:
    files = []
    for path in paths:
        with suppress(InvalidInputError):
            file = call.hooks.project_path(path)
            files.append(file if file in old.files else call.hooks.handovers.shortened(file, _TASK_CHARS))
    return old.replace(files=tuple(dict.fromkeys(filter(None, (*files, *old.files))))[:_MOST_FILES])


def _on_command(call: Call) -> Change | None:
    payload = call.payload
    commands = commands_of(payload)
    if not (outcome := outcome_of(payload, commands)):
        return None
    working = [each for each in commands if not each.only_looks and not each.wraps and each.program != "cd"]
    names = [checksum(each.name) for each in working]
    written = [
        f"{each.folder or '.'}/{file}" if file[:1] != "/" else file for each in commands for file in each.written
    ]
    if not (names or written):
        return None

    def change(old: Handover) -> Handover:
        failing = [each for each in old.failing if each[0] not in names]
        if not outcome.has_failed:
            paths = touched_files({"replacements": [{"path": file} for file in written]}, call.folder)
            return _with_files(call, old, paths).replace(failing=tuple(failing))
        if names and (line := call.hooks.handovers.shortened(command_line(payload).split("\n")[0], _ITEM_CHARS)):
            failing.append((names[-1], line))
        return old.replace(failing=tuple(failing[-_MOST_FAILING:]))

    return change


def _on_todos(call: Call) -> Change | None:
    """A tool either gives the whole list or, as Claude Code's tools for tasks do, adds or changes one item."""
    payload, given = call.payload, call.payload.tool_input
    if not re.search(r"(?i)todo|update_plan|^Task(?:Create|Update)$", payload.tool_name):
        return None

    def short(text: Any) -> str:
        return call.hooks.handovers.shortened(text, _ITEM_CHARS) if isinstance(text, str) else ""

    def change(old: Handover) -> Handover:
        todos = dict(old.todos)
        if payload.subagent or payload.moment == "failure":
            return old
        if (listed := next((given[key] for key in _LISTS if isinstance(given.get(key), list)), None)) is not None:
            items = [item for item in listed if isinstance(item, dict) and item.get("status") not in _CLOSED]
            texts = (short(next(filter(None, map(item.get, _ITEMS)), "")) for item in items[:_MOST_TODOS])
            todos = {str(number): text for number, text in enumerate(texts)}
        elif id := _task_id(given.get("taskId"), payload.tool_response):
            todos[id] = "" if given.get("status") in _CLOSED else short(given.get("subject")) or todos.get(id, "")
        return old.replace(todos=tuple(item for item in todos.items() if item[1])[: 4 * _MOST_TODOS])

    return change


def _task_id(given: Any, response: Any) -> str:
    found = re.search(r'(?:^"?|"id": "?|#)(\d{1,9})\b', json.dumps(given or response))
    return found[1] if found else ""
