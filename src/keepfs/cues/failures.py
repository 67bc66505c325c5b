"""What a failed command's output says went wrong, a signature of that, and whether a memory's text explains it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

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
    text = re.sub(
        r"^(?:\S*sh|\(eval\)):(?: line \d+:|\d+:| \d+:)?|(?<!\S)\S+\.[A-Za-z]\w*(?::\d+|\(\d+,\d+\))+:?(?= |$)",
        " ",
        text,
    )
    found = []
    for match in re.finditer(
        _WORD, re.sub(r"(?<=[ -~])(?=[^ -\u0dff])|(?<=[^ -\u0dff])(?=[ -~])", " ", text.replace("’", "'"))
    ):
        piece = match[0]
        if is_unspaced(piece[0]):
            found += [Word(text=one + other, weight=0.5) for one, other in pairwise(piece)]
            continue
        name = basename(piece)
        word = name.lower() if name.isascii() else unaccented(name).lower()
        is_name = not piece.replace("'", "").isalpha() or match.string[match.start() - 1 : match.start()] in ("'", '"')
        if word in COMMONPLACE or re.fullmatch(r"\w+(?:error|exception)", word):
            weight, is_name = 0.5 if word in COMMONPLACE else 1, False
        elif word in STOP_WORDS or len(word) < 2 or (word.isdigit() and len(word) not in (3, 4, 5)):
            weight, is_name = 0, False
        else:
            weight = 3 if re.fullmatch(_CODE, piece) else 1.5 if is_name else 1
        found.append(Word(text=word, weight=weight, is_name=is_name and weight < 3))
    return tuple(found)


def score(text: str, failure: Failure) -> float:
    """How surely the text is about this failure. It explains it from `EXPLAINS_AT` on."""
    text = text[:MOST_CHARS]
    said = words(text)
    known = {word.text for word in said}
    typed = {
        word.text for c in failure.commands for word in words(" ".join((c.program, *c.operands, *c.options))[:1000])
    }
    names_command = any(all(word.text in known for word in words(command.name)) for command in failure.commands)
    is_of_trouble = not TROUBLE.isdisjoint(known) or not text.isascii() or len(STOP_WORDS.intersection(known)) < 2
    quoted = [[word.text for word in words("".join(span))] for span in re.findall(_QUOTED, text)]
    best = 0.0
    for line in map(words, failure.lines):
        weights = {word.text: word.weight for word in line if word.text in known}
        if not any(weight for word, weight in weights.items() if word not in typed):
            continue
        run, is_other = _longest_run(said, line, quoted)
        in_a_row = {word.text: word.weight for word in run} if len(run) > 1 else {}
        points = sum(min(weight, 1) if word in typed else weight for word, weight in in_a_row.items())
        share = points / sum({word.text: word.weight for word in line}.values())
        apart = [
            weight for word, weight in weights.items() if word not in in_a_row and word not in typed and weight >= 1
        ]
        points += sum(weight if weight >= 3 else 0.6 * weight for weight in apart)
        is_quote = len(run) > 1 and (share >= 0.5 or [word.text for word in run] in quoted)
        has_complaint = any(word.weight == 0.5 or word.weight >= 3 for word in run)
        has_code = any(weight >= 3 for word, weight in weights.items() if word not in typed)
        if is_other or not (is_of_trouble or has_code or (is_quote and has_complaint)):
            continue
        points += is_quote + (names_command and (is_quote or has_complaint))
        best = max(best, points if is_quote or has_complaint else 0.75 * points)
    return best


def _longest_run(said: Sequence[Word], line: Sequence[Word], quoted: list[list[str]]) -> tuple[Sequence[Word], bool]:
    """The weightiest words that both have in a row, and whether the text quotes that message about something else."""
    places: dict[str, list[int]] = {}
    for at, word in enumerate(said):
        places.setdefault(word.text, []).append(at)
    best, start, other, size = 0.0, 0, 0, 0
    for at, word in enumerate(line):
        for place in places.get(word.text, ())[:20]:
            pairs = enumerate(zip(line[at:], said[place:], strict=False))
            length = next((n for n, (a, b) in pairs if a.text != b.text), min(len(line) - at, len(said) - place))
            if (weight := sum(each.weight for each in line[at : at + length])) > best:
                best, start, other, size = weight, at, place, length
    run = line[start : start + size]
    texts = {word.text for word in line}

    def differs(ours: Sequence[Word], theirs: Sequence[Word], edge: Word) -> bool:
        if not (ours and theirs) or ours[0].text in texts or ours[0].text.isdigit() or not theirs[0].weight:
            return False
        is_quoted = any({ours[0].text, edge.text} <= set(span) for span in quoted)
        return theirs[0].text not in places and (ours[0].is_name or (is_quoted and ours[0].weight >= 1))

    if size < 2 or any(word.is_name for word in run):
        return run, False
    after = differs(said[other + size :], line[start + size :], run[-1])
    return run, after or (differs(said[:other][::-1], line[:start][::-1], run[0]) and not said[other - 1].is_name)


def clues(failure: Failure) -> list[str]:
    """Checksums of the words of which a text about this failure will have one. Each fits many words."""
    telling = [word for word in words(failure.lines[0]) if word.weight >= 1][:_MOST_CLUES]
    return list(dict.fromkeys(_clue(word) for word in (*words(failure.commands[-1].program), *telling)))


def clues_in(text: str) -> set[str]:
    return {_clue(word) for word in words(text[:MOST_CHARS]) if word.weight >= 1}


def _clue(word: Word) -> str:
    return f"{zlib.crc32(word.text.encode(errors='replace')) & 0xFFFF:04x}"
