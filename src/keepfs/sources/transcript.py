"""The one reader of hosts' transcripts, for imports, capture and learning. `dialects.py` knows each host's records."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.sources.json_records import Record, records
from keepfs.sources.speech import Command, Speech, own_words, without_pastes
from keepfs.store.jsonl import LongLineError, read_lines
from keepfs.system.files import explained
from keepfs.text.messages import USER

_LINE_CHARS = 32 * 1024 * 1024  # room for pasted images
_NEVER_SPEECH = ('"tool_result"', '"attachment"', '"api-request', '"file-history', '"response_item"', '"compacted"')
_OUTPUT_CHARS = 20_000  # far more than is ever shown, so that a secret in the part that is shown is whole
_OPENING_RECORDS = 50


class Transcript:
    """One session: what was said and what was run, in order."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.host = ""
        self.session = ""
        self.folder = ""
        """Where the session began, if the transcript says."""
        self.is_subagents = False
        """A subagent's prompts come from another agent, so nothing in its transcript counts."""
        self.events: list[Speech | Command] = []
        self.withdrawn: list[Speech] = []
        """What was taken back, as by a rewind. Each has the serial number of that moment."""
        self.saves: list[int] = []
        """For each memory that the agent saved, the serial number of the last event before it."""
        self.problems: list[tuple[int | None, KeepfsError]] = []
        self.serial = 0
        self.line = 0
        self.at: str | None = None
        """The line and the time of the record that is being read."""
        self._has_edited = False

    @property
    def name(self) -> str:
        return self.session or os.path.splitext(os.path.basename(self.path))[0]

    @property
    def turns(self) -> list[Speech]:
        return [event for event in self.events if isinstance(event, Speech)]

    def say(self, speaker: str, whole: str, label: object, *, text: str | None = None, **more: Any) -> Speech | None:
        """Add the speaker's own words in `whole`, or in `text` if that is its relevant part. `label` is its id."""
        if not (text := own_words(whole if text is None else text)):
            return None
        self.serial += 1
        key = key_of(label if label is not None else self.at or f"{self.name} {self.line}", speaker, whole)
        said = Speech(speaker=speaker, text=text, key=key, at=self.at, line=self.line, serial=self.serial, **more)
        self.events.append(said)
        return said

    def ran(self, command: object, *, failed: bool, output: str) -> None:
        if isinstance(command, str) and command.strip():
            self.serial += 1
            output = output[-_OUTPUT_CHARS:] if failed else ""
            place: dict[str, Any] = {"at": self.at, "line": self.line, "serial": self.serial}
            self.events.append(
                Command(command=command.strip(), failed=failed, output=output, follows_edit=self._has_edited, **place)
            )
            self._has_edited = False

    def edited(self) -> None:
        self._has_edited = True

    def drop(self, said: Speech) -> None:
        """Take out a turn that a later record replaces."""
        for at in reversed(range(len(self.events))):
            if self.events[at] is said:
                del self.events[at]
                return

    def withdraw(self, said: Speech) -> None:
        self.drop(said)
        self.serial += 1
        self.withdrawn.append(said.replace(serial=self.serial))

    def rewind(self, to_serial: int) -> None:
        """Take back everything after the event with this number."""
        while self.events and self.events[-1].serial > to_serial:
            if isinstance(event := self.events[-1], Speech):
                self.withdraw(event)
            else:
                self.events.pop()


def key_of(label: object, speaker: str, whole: str) -> str:
    return "turn " + hashlib.sha256(f"{label}\n{speaker}\n{whole}".encode(errors="replace")).hexdigest()


def read(path: str, *, tail: int | None = None) -> Transcript:
    """Read a transcript, which its host may still be writing, or only its last `tail` bytes.

    What cannot be read is listed in `problems`. The lines, serial numbers and keys of a tail hold only within it.
    """
    return _read(path, _tail(path, tail) if tail else records(path, _LINE_CHARS))


def folder_of(path: str) -> str:
    """Where a session began. Empty if its first records do not say."""
    for count in (1, _OPENING_RECORDS):
        with closing(records(path, _LINE_CHARS)) as found:
            if folder := _read(path, islice(found, count)).folder:
                return folder
    return ""


def user_turns(path: str, *, tail: int | None = None) -> list[Speech]:
    """What the person typed, oldest first, without what is marked as pasted. An unreadable file has none."""
    turns = (turn for turn in read(path, tail=tail).turns if turn.speaker == USER)
    return [turn.replace(text=text) for turn in turns if (text := without_pastes(turn.text))]


def _read(path: str, found: Iterator[Record]) -> Transcript:
    from keepfs.sources.dialects import DIALECTS, host_of

    transcript = Transcript(path)
    dialects = {host: dialect(transcript) for host, dialect in DIALECTS.items()}
    try:
        for number, record in found:
            if isinstance(record, dict):
                if host := host_of(record):
                    transcript.host = transcript.host or host
                    transcript.line = number
                    transcript.at = at if isinstance(at := record.get("timestamp"), str) else None
                    dialects[host].take(record)
                if transcript.is_subagents:
                    break
            elif not isinstance(record, KeepfsError):
                transcript.problems.append((number, InvalidInputError("It is not an object, as each line must be.")))
            elif not (isinstance(record, LongLineError) and any(mark in record.start for mark in _NEVER_SPEECH)):
                transcript.problems.append((number, record))
    except KeepfsError as error:  # an unreadable file must not stop the rest of its folder
        transcript.problems.append((None, InvalidInputError(str(error))))
    return transcript


def _tail(path: str, size: int) -> Iterator[Record]:
    """The first record, which may say that the session is a subagent's, and the whole lines of the file's end."""
    with explained("read", path), open(path, "rb") as file:
        first = file.readline(_LINE_CHARS)
        start = os.fstat(file.fileno()).st_size - size
        if start <= len(first) or path.endswith(".json") or b"\0" in first[:4]:  # only lines of UTF-8 can be cut
            yield from records(path, _LINE_CHARS)
            return
        file.seek(start - 1)
        end = file.read().partition(b"\n")[2]
    yield from read_lines(io.BytesIO(first + end), _LINE_CHARS)
