"""The moments of a session that may hold a lesson: what the user said, and failures that were followed by a fix."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from keepfs.gate.echoes import without_recalled
from keepfs.model.names import derived_id
from keepfs.model.value import Value
from keepfs.sources.speech import Command, Speech, without_pastes
from keepfs.sources.transcript import Transcript
from keepfs.text.messages import USER, WHOLE_CHARS

_FIX_WITHIN = 6  # commands
_COMMAND_CHARS = 300
# Programs that only look at things, or lead up to the real command. Their failure is an answer, and their run no fix.
_INCIDENTAL = frozenset(
    "cd ls cat head tail grep rg find echo printf pwd which type test [ wc sort sed awk diff tee sleep true ps".split()  # noqa: SIM905
)
_LOOKING = re.compile(r"git (?:status|diff|log|show)\b|.* --?(?:help|version)$")


class Moment(Value):
    id: str
    """The same in every run and every fork. It is the id of the first proposal that comes from here."""
    host: str
    path: str
    line: int | None
    at: str | None


class Said(Moment):
    text: str
    how: str
    after: str
    """What the assistant had said last."""


class Fix(Moment):
    failed: str
    output: str
    steps: tuple[str, ...]
    """The commands that ran between the failure and the success."""
    worked: str


def moments_of(session: Transcript) -> Iterator[Moment]:
    yield from _said(session)
    yield from _fixes(session)


def _said(session: Transcript) -> Iterator[Said]:
    prompts = [turn.serial for turn in session.turns if turn.speaker == USER]
    # What the agent saved at the time needs no proposal.
    answered = {max((each for each in prompts if each <= serial), default=0) for serial in session.saves}
    after = ""
    for turn in session.turns:
        if turn.speaker != USER:
            after = turn.text
            continue
        text = without_recalled(without_pastes(turn.text)).strip()
        if text and len(text) <= WHOLE_CHARS and turn.serial not in answered:
            yield Said(**_place(session, turn, turn.key), text=text, how=turn.how, after=after)


def _fixes(session: Transcript) -> Iterator[Fix]:
    """A failure that an edit mended was a fault in that day's code, and is left out."""
    commands = [event for event in session.events if isinstance(event, Command)]
    mended = 0
    for at, first in enumerate(commands):
        if at < mended or not first.failed or not (goal := _goal(first.command)):
            continue
        steps: list[str] = []
        later = takewhile(lambda command: not command.follows_edit, commands[at + 1 : at + 1 + _FIX_WITHIN])
        for distance, command in enumerate(later, 1):
            if command.failed or not (words := _goal(command.command)):
                continue
            if not _has_same_goal(goal, words):
                steps.append(command.command)
                continue
            mended = at + distance
            if steps or words != goal:  # the same command that passes by itself is only flaky
                place = _place(session, first, ascii(("fix", goal, words)))
                yield Fix(
                    **place, failed=first.command, output=first.output, steps=tuple(steps), worked=command.command
                )
            break


def _goal(command: str) -> list[str]:
    """The words of a command line, without its redirections and the parts that only look. Empty for a whole script."""
    if len(command) > _COMMAND_CHARS or "\n" in command:
        return []
    try:
        lexer = shlex.shlex(re.sub(r"\s\d?>>?(?:&\d|\s*\S+)", "", command), punctuation_chars=";&|", posix=True)
        lexer.whitespace_split = True
        words = list(lexer)
    except ValueError:
        return []
    parts: list[list[str]] = [[]]
    for word in words:
        if word and not word.strip(";&|"):
            parts.append([])
        else:
            parts[-1].append(word)
    doing = (part for part in parts if part and part[0] not in _INCIDENTAL and not _LOOKING.match(" ".join(part)))
    return [word for part in doing for word in part]


def _has_same_goal(failed: list[str], worked: list[str]) -> bool:
    """Whether `worked` is `failed` again: in another setting, with more options, or through another program.

    One that drops an argument, or adds one at the end, does something else, such as running fewer tests.
    """
    old, new = ([word for word in words if not re.match(r"-|\w+=", word)] for words in (failed, worked))
    if not 0 < len(old) <= len(new):
        return False
    (program, *arguments), (other, *others) = old, new[-len(old) :]
    return arguments == others and (bool(arguments) or os.path.basename(program) == os.path.basename(other))


def _place(session: Transcript, event: Speech | Command, key: str) -> dict[str, Any]:
    place = {"host": session.host, "path": session.path, "line": event.line, "at": event.at}
    return {"id": derived_id(f"lesson {key}"), **place}
