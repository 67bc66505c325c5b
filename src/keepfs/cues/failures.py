"""What a failed command's output says went wrong, a signature of that, and whether a memory's text explains it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from math import log2

from keepfs.cues.grammar import COMMONPLACE, MOST_CHARS, TROUBLE
from keepfs.cues.shell import Command, basename
from keepfs.model.value import Value
from keepfs.text.english import STOP_WORDS
from keepfs.text.words import is_unspaced, unaccented

SIGNATURE_TAG = "error:"
"""A memory keeps a signature as a tag that starts with this."""
SURE = 100.0
"""The score of a memory that has the error's signature."""
EXPLAINS_AT = 3.0

_END_CHARS = 30_000  # read from each end of the output
_LINE_CHARS = 300
_MOST_LINES = 12
_LAST_LINES = 3
_MOST_CLUES = 8
_NEAR = 25  # words
_RARE_CHARS = 16

# A line by which a program says that it has failed, as opposed to one that only has such a word in it.
_VERDICT = r"""(?x)
    ^(?:\S+\s){0,2}\W{0,3}(?i:error|fatal|panic)\b(?:\s?\[?\w*\d\]?)?[:\]]
    | ^(?:E\s+)?[\w.]*(?:Error|Exception)\b(?:\s\[\w+\])?(?::|$)
    | ^\W{0,3}(?:npm\s(?:ERR!|error)|ERR_\w+|FAIL(?:ED)?\s|ERROR\s|E:\s|\*\*\s\(|(?:g?make\S*):\s\*\*\*)
    | ^[\w./()-]+:\s.*(?i:not\sfound|no\ssuch\s|permission\sdenied|cannot\s|can't\s|unable\sto\s|could\snot\s)
    | \bis\snot\srecognized\sas\b | ^(?:Cannot|Could\snot|Unable\sto|Failed\sto)\s | ^Segmentation\sfault
"""
_TROUBLE = r"""(?x)
    (?i:\b(?:err(?:or)?|fatal|panic\w*|fail(?:ed|ure)?|cannot|can't|could\snot|unable|denied|refused|not\sfound|no\ssuch
    |missing|invalid|timed\sout|unknown|unrecognized)\b(?![-_/.]\w)) | \w(?:Error|Exception)\b | \bE[A-Z]{5,}\b | [❌✗✘]
"""
_SUMMARY = r"""(?xi)
    ^\W*(?:npm\s\S+\s(?:code|errno|syscall|path|A\scomplete\slog) | g?make\S*:\s\*\*\*\s\[
    | \d+\s(?:\w+\s){0,2}(?:failed|error))
"""
# The ordinary red of work in progress: an assertion, or a compiler's or linter's word on a line of code.
_ORDINARY = r"""(?xm)
    (?i:\bassert(?:ion)?(?:\s?(?:Error|failed|FailedError))?\b) | ^\W*(?:Expected|Received|expected)\b.*: | \bexpect\(
    | ^\s*---\sFAIL: | ^\s*\S+\.\w+[:(]\d+[:,]\d+\)?:?\s | ^\s*-->\s\S+:\d+ | ^\s*\S+\.\w+:\d+:\serror
    | ^\s*\d+:\d+\s+error | \b(?:Syntax|Indentation|Name)Error\b | ^Would\sreformat
"""
_WORD = r"[^\W_]+(?:(?:[-_.'@/\\]|::)+[^\W_]+)*"
# The shell's own name, and a place in a file.
_PLACE = r"""(?x)
    ^(?:(?:/\S*/)?(?:ba|z|da)?sh|\(eval\)):(?:\sline\s\d+:|\s?\d+:)?
    | (?<!\S)\S+\.[A-Za-z]\w*(?::\d+|\(\d+,\d+\))+:?(?=\s|$)
"""
_SCRIPT_CHANGE = r"(?<=[ -~])(?=[^ -\u0dff])|(?<=[^ -\u0dff])(?=[ -~])"
_CODE = r"E[A-Z]{5,}|[A-Z]+_[A-Z_]{4,}|[A-Z]{1,4}-?\d{3,5}"
_QUOTED = r"""`([^`\n]+)`|"([^"\n]+)"|[“„«「]([^”“»」\n]+)|(?<!\w)'([^\n]+?)'(?!\w)"""


class Word(Value):
    text: str
    weight: float
    """How much it says about which error this is."""
    is_name: bool = False
    """Whether it looks like a name from this project or machine, and not like a part of the message."""


class Failure(Value):
    lines: tuple[str, ...]
    """What went wrong, the most telling line first."""
    commands: tuple[Command, ...]
    """Those that may be the one that failed."""
    is_ordinary: bool
    """Whether it is a failed assertion, or a complaint about a line of code."""

    @property
    def signatures(self) -> list[str]:
        """A digest of each line, which is the same in another folder, at another line number and under other ids."""
        from hashlib import sha256

        program = "".join(command.program for command in self.commands[-1:])
        found = []
        for line in self.lines:
            kept = [word for word in words(line) if len(word.text) > 1 and not word.text.isdigit()]
            text = " ".join(
                re.sub(r"\w*\d\w*(?:-\w*\d\w*|-[a-f]{4}\b)*", "#", w.text) if w.weight < 3 else w.text for w in kept
            )
            if sum(word.weight for word in kept) < 2:  # "Permission denied" is another matter for each program
                text = f"{program}: {text}"
            found.append(SIGNATURE_TAG + sha256(text.encode(errors="replace")).hexdigest()[:12])
        return found

    @property
    def telling_words(self) -> list[str]:
        """The words by which to look for a memory, the most telling lines' first."""
        found = [word.text for line in self.lines for word in words(line) if word.weight >= 1]
        return list(dict.fromkeys([*(command.program for command in self.commands), *found]))


def has_verdict(output: str) -> bool:
    """Whether the output itself says that the program failed."""
    return any(map(re.compile(_VERDICT).search, _lines(output)))


def failure_of(output: str, commands: Sequence[Command], clean: Callable[[str], str]) -> Failure:
    """Read a failed command's output. `clean` takes out of a line what must not shape its signature."""
    lines = _lines(output)
    is_verdict, is_trouble = re.compile(_VERDICT).search, re.compile(_TROUBLE).search
    ranks: dict[str, int] = {}
    for at, line in enumerate(lines):
        if re.search(r"^(?:at |File \"|Traceback|[$>+] |\d* *\|)|\b(?:PASSED|ok)\b", line):
            continue
        rank = 0 if is_verdict(line) else 1 if is_trouble(line) else 2 if at >= len(lines) - _LAST_LINES else None
        if rank is None and at and (lines[at - 1].endswith(":") or ranks.get(lines[at - 1]) == 0):
            rank = 2
        if rank is not None:
            ranks.setdefault(line, 3 if re.search(_SUMMARY, line) or re.match(r"(?i)\W*warn", line) else rank)
    chosen = [clean(line) for line in sorted(ranks, key=ranks.__getitem__)[:_MOST_LINES]]
    chosen = [line for line in chosen if any(word.weight for word in words(line))]
    chosen.sort(key=lambda line: sum(word.weight for word in words(line)) < 1)
    return Failure(
        lines=tuple(chosen), commands=tuple(commands), is_ordinary=bool(re.search(_ORDINARY, "\n".join(lines)))
    )


def _lines(output: str) -> list[str]:
    if len(output) > 2 * _END_CHARS:
        output = f"{output[:_END_CHARS]}\n{output[-_END_CHARS:]}"
    plain = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", output)
    return [stripped[:_LINE_CHARS] for line in plain.splitlines() if (stripped := line.strip())]


@lru_cache(2048)
def words(text: str) -> tuple[Word, ...]:
    """The words of an error, or of a text that may quote one. Of a path only the last name is left."""
    text = re.sub(_SCRIPT_CHANGE, " ", re.sub(_PLACE, " ", text.replace("’", "'")))
    found = []
    for match in re.finditer(_WORD, text):
        if is_unspaced(match[0][0]):
            found += [Word(text=one + other, weight=0.5) for one, other in pairwise(match[0])]
            continue
        before, after = text[max(0, match.start() - 40) : match.start()], text[match.end() : match.end() + 2]
        is_field = before.rstrip("./ ")[-1:] in ("", ":") and after in ("", ": ")  # as both are in `cd: src: ...`
        is_quoted = before.rstrip("./@")[-1:] in ("'", '"') and after[:1] in ("'", '"')
        found.append(_word(match[0], is_set_off=is_field or is_quoted))
    return tuple(found)


def _word(piece: str, *, is_set_off: bool) -> Word:
    name = basename(piece)
    text = name.lower() if name.isascii() else unaccented(name).lower()
    if text in COMMONPLACE:
        return Word(text=text, weight=0.5)
    if text in STOP_WORDS or len(text) < 2 or (text.isdigit() and len(text) not in (3, 4, 5)):
        return Word(text=text, weight=0)
    if re.fullmatch(_CODE, piece):
        return Word(text=text, weight=3)
    if text.endswith(("error", "exception")) or not (is_set_off or not piece.replace("'", "").isalpha()):
        return Word(text=text, weight=1)
    return Word(text=text, weight=2.5 if len(text) >= _RARE_CHARS else 1.5, is_name=True)


def score(text: str, failure: Failure) -> float:
    """How surely the text is about this failure. It explains it from `EXPLAINS_AT` on."""
    said, places = _indexed(text[:MOST_CHARS])
    best = 0.0
    for line in map(words, failure.lines):
        if sum(word.weight for word in line if word.text in places) >= 1 and (run := _longest_run(said, places, line)):
            best = max(best, _points(text[:MOST_CHARS], line, run, failure))
    # A long text has some words of any error by chance, and work in progress seldom needs a memory.
    return best - max(0, log2((len(said) + 1) / (2 * _NEAR))) - failure.is_ordinary / 2


class _Run(Value):
    """Words that a text and an error have in a row."""

    in_text: int
    in_line: int
    size: int


@lru_cache(2048)
def _indexed(text: str) -> tuple[tuple[Word, ...], dict[str, list[int]]]:
    places: dict[str, list[int]] = {}
    for at, word in enumerate(said := words(text)):
        places.setdefault(word.text, []).append(at)
    return said, places


def _longest_run(said: Sequence[Word], places: dict[str, list[int]], line: Sequence[Word]) -> _Run | None:
    best, found = 0.0, None
    for at, word in enumerate(line):
        for place in places.get(word.text, ())[:10]:
            size, weight = 0, 0.0
            while (
                at + size < len(line) and place + size < len(said) and line[at + size].text == said[place + size].text
            ):
                size, weight = size + 1, weight + (line[at + size].weight or 0.25)
            weight /= 1 if size > 1 else 2  # a word by itself counts wherever it stands
            if weight > best:
                best, found = weight, _Run(in_text=place, in_line=at, size=size)
    return found


def _points(text: str, line: Sequence[Word], run: _Run, failure: Failure) -> float:
    """The weight of the run, and of what speaks for it within a sentence or two."""
    said = words(text)
    around = [word.text for word in said[max(0, run.in_text - _NEAR) : run.in_text + run.size + _NEAR]]
    near, typed = set(around), _typed(failure.commands)
    shared = line[run.in_line : run.in_line + run.size]
    common = {word.text: word for word in line if word.text in near}.values()
    if not any(word.weight for word in common if word.text not in typed):
        return 0  # the output only echoes the command
    quoted = [[word.text for word in words("".join(span))] for span in re.findall(_QUOTED, text)]
    has_complaint = any(word.weight in (0.5, 3) or word.text.endswith("error") for word in shared)
    is_introduced = not TROUBLE.isdisjoint(word.text for word in said[max(0, run.in_text - 4) : run.in_text])
    is_quote = run.size > 1 and (
        2 * sum(word.weight for word in shared) >= sum(word.weight for word in line)
        or [word.text for word in shared] in quoted
    )
    is_in_english = len(STOP_WORDS & near) > 1
    if is_in_english and TROUBLE.isdisjoint(near) and not has_complaint:
        return 0
    names = (" ".join(word.text for word in words(command.name)) for command in failure.commands)
    named = [name for name in names if f" {name} " in f" {' '.join(around)} "]
    subjects = [word.text in near for word in line if word.is_name]
    if not any(word.weight >= 1 and not word.is_name for word in shared) and all(w.weight < 2.5 for w in common):
        # Only commonplaces and short names: it must be about the same things, or about this very command.
        is_same = bool(subjects) and subjects[-1]
        if not (is_same or any(" " in name or not subjects for name in named)) and text.isascii():
            return 0
    if _is_of_another(said, line, run, quoted):
        return 0
    points = sum(word.weight or 0.25 for word in {word.text: word for word in shared}.values())
    points += sum(
        word.weight * (1 if word.is_name or word.weight == 3 else 0.5) for word in common if word not in shared
    )
    if not (is_quote or has_complaint or is_introduced):
        return 0.6 * points
    return points + 0.5 * (is_quote + is_introduced) + bool(named) * (1 if has_complaint else 0.5)


@lru_cache(8)
def _typed(commands: tuple[Command, ...]) -> set[str]:
    """The words of the commands, which an output may only echo."""
    return {word.text for c in commands for word in words(" ".join((c.program, *c.operands, *c.options))[:1000])}


def _is_of_another(said: Sequence[Word], line: Sequence[Word], run: _Run, quoted: list[list[str]]) -> bool:
    """Whether the text has the same message about something else, such as another module that is not found."""
    if run.size < 2 or any(word.is_name for word in line[run.in_line : run.in_line + run.size]):
        return False
    in_text, in_line = {word.text for word in said}, {word.text for word in line}
    for step, at, other in (
        (1, run.in_text + run.size, run.in_line + run.size),
        (-1, run.in_text - 1, run.in_line - 1),
    ):
        if 0 <= at < len(said) and 0 <= other < len(line):
            ours, theirs = said[at], line[other]
            is_quoted = ours.weight >= 1 and any({ours.text, said[at - step].text} <= set(span) for span in quoted)
            is_specific = (is_quoted or (ours.is_name and step > 0)) and not ours.text.isdigit()
            if is_specific and theirs.weight and ours.text not in in_line and theirs.text not in in_text:
                return True
    return False


def clues(failure: Failure) -> list[str]:
    """Checksums of the words of which a text about this failure will have one. Each fits many words."""
    telling = [word for word in words(failure.lines[0]) if word.weight >= 1][:_MOST_CLUES]
    return list(dict.fromkeys(_clue(word) for word in (*words(failure.commands[-1].program), *telling)))


def clues_in(text: str) -> set[str]:
    return {_clue(word) for word in words(text[:MOST_CHARS]) if word.weight >= 1}


def _clue(word: Word) -> str:
    return f"{zlib.crc32(word.text.encode(errors='replace')) & 0xFFFF:04x}"
