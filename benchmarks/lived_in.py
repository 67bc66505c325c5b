"""A store with a past, for the benchmarks and for tests/status/test_growth.py.

Every part grows with the store. Of N memories:

- half are superseded. One note has N/20 versions and an early fork, and one fact has been corrected N/30 times.
- a fifth belong to N/100 users, and a tenth are anchored to real functions, five facts to a file.
- a tenth were verified, and a few in a hundred are forgotten, restricted, held, expired, in conflict or messages.
- N/100 sessions wrote a tenth of them. The workspaces are still there, and so are two snapshots.
"""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import Any

from common import read_jsonl

from keepfs import Memory
from keepfs.code.hashes import hash_code
from keepfs.model.fields import VERSION_KEY
from keepfs.model.record import FORMAT

Line = dict[str, Any]

AGENT = "builder"
NOTE = "shared/status/build.md"
FIRST_OF_LONG_CHAIN = "chain0000000"
_NOTES = Path(__file__).parent / "data/notes/project/memories.jsonl"
_FACTS_PER_FILE = 5
_TOPICS = ("shared", "shared", "shared", "shared/billing", "shared/deploy", "shared/search")


def corpus(seed: int, originals: list[Line] | None = None) -> Iterator[Line]:
    """Texts over and over, by default the project notes. Each copy gains three rarer words, so the vocabulary grows."""
    originals = originals or read_jsonl(_NOTES)
    chance = random.Random(seed)
    syllables = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
    words = ["".join(chance.choices(syllables, k=chance.randint(3, 4))) for _ in range(50_000)]
    for copy in count():
        for number, line in enumerate(originals):
            added = " ".join(words[int(len(words) ** chance.random()) - 1] for _ in range(3))
            thread = {"thread": f"{copy}-{line['store']}-{line['thread']}"} if "thread" in line else {}
            kept = {key: line[key] for key in ("created", "kind", "tags") if key in line}
            yield {"text": f"{line['text']} ({added})", "ref": f"{copy}-{number}", **kept, **thread}


def spliced_notes(total: int) -> list[Line]:
    """Each has the first half of one project note and the second half of another.

    Copies of the notes would give a store of ten times the size ten times as many near-copies of each text too.
    """
    notes, chance = read_jsonl(_NOTES), random.Random(1)
    spliced = []
    for _ in range(total):
        first, second = chance.sample(notes, 2)
        start, end = first["text"].split(), second["text"].split()
        spliced.append(first | {"text": " ".join(start[: len(start) // 2] + end[len(end) // 2 :])})
    return spliced


def history(size: int, originals: list[Line] | None = None) -> list[Line]:
    """`size` memories with their events, over the past year, as `keepfs export` would give them."""
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(days=366)
    texts = corpus(1, originals)
    lines = [*_note(size // 20, start), *_long_chain(size // 30, start), *_messages(size // 100, start)]
    # The long histories are almost all superseded, so these short ones average under two versions.
    lengths = (1, 1, 2, 1, 3, 1, 2, 1, 4, 1, 3, 2, 2)
    number = 0
    while len(lines) < size:
        when = start + timedelta(days=360 * len(lines) / size)
        lines += _fact(number, list(islice(texts, lengths[number % len(lengths)])), when, size)
        number += 1
    return [{VERSION_KEY: FORMAT, **line} for line in lines[:size]]


def make(root: Path, lines: list[Line]) -> None:
    """Create a store of these memories, with the code that they are anchored to, sessions and snapshots."""
    write_code(root, lines)
    with Memory.init(root) as memory:
        report = memory.import_(lines)
        if report.added + report.held != len(lines):
            raise SystemExit(f"The import left memories out: {report}")
    add_workspaces(root, lines)


def write_code(root: Path, lines: list[Line]) -> None:
    (root / "src").mkdir(parents=True, exist_ok=True)
    for file in {anchor["file"] for line in lines for anchor in line.get("anchors", ())}:
        (root / file).write_text(code())


def add_workspaces(root: Path, lines: list[Line]) -> None:
    with Memory.open(root, agent=AGENT) as memory:
        for session in sorted({line["session"] for line in lines if "session" in line}):
            memory.sessions.start("An earlier task.", id=session)
        for label in ("older", "newer"):
            memory.snapshots.create(label)


def code(value: str = "as written") -> str:
    """The contents of a file that memories are anchored to."""
    return "".join(f"def f{number}():\n    return {value!r}\n" for number in range(_FACTS_PER_FILE))


@cache
def _hash_of(symbol: str) -> str | None:
    return hash_code("m.py", code().encode(), symbol)


def _fact(number: int, versions: list[Line], when: datetime, size: int) -> list[Line]:
    """One fact and its corrections. `number` decides where it is kept and what has happened to it."""
    common: Line = {"namespace": _TOPICS[number % len(_TOPICS)], "author": AGENT, "channel": "agent"}
    hundreds = max(1, size // 100)
    if number % 10 == 0:
        file, function = divmod(number // 10, _FACTS_PER_FILE)
        common["anchors"] = [{"file": f"src/m{file}.py", "symbol": f"f{function}", "hash": _hash_of(f"f{function}")}]
    elif number % 5 == 1:
        common["namespace"] = f"users/user{number // 5 % hundreds}"
    elif number % 10 == 2:
        common["session"] = f"task{number // 10 % hundreds}"
    lines: list[Line] = []
    for version, text in enumerate(versions):
        line = {**text, **common, "id": f"f{number:09}v{version}", "created": _at(when, hours=version)}
        lines.append(line | {"supersedes": [lines[-1]["id"]]} if lines else line)
    _add_fate(number, lines, later=_at(when, days=2))
    return lines


def _add_fate(number: int, lines: list[Line], later: str) -> None:
    """Give some facts events, an end date, a hold or a rival."""
    last = lines[-1]
    if number % 10 == 3:
        last["events"] = [{"action": "verified", "at": later}]
    elif number % 50 == 4:
        last["events"] = [{"action": "forgotten", "at": later}]
    elif number % 50 == 14:
        for line in lines:
            line["events"] = [{"action": "restricted", "at": line["created"], "names": [AGENT, "reviewer"]}]
    elif number % 50 == 24:
        last["valid_until"] = later
    elif number % 200 == 34:
        last["held"] = "it came from outside"
    elif number % 100 == 44 and len(lines) > 1:
        lines.append(last | {"id": f"f{number:09}v9", "text": f"On another branch: {last['text']}"})
    elif number % 100 == 54:
        last["events"] = [{"action": "aliased", "at": later, "names": [f"Service{number}", f"svc{number}"]}]
    elif number % 200 == 12:
        last["events"] = [{"action": "undone", "at": later}]


def _note(versions: int, start: datetime) -> list[Line]:
    namespace, _, name = NOTE.rpartition("/")
    place = {"namespace": namespace, "note_name": name, "author": AGENT, "channel": "agent"}
    lines = _chain("n", versions, start, "The nightly pipeline built revision {}.", place)
    if versions > 3:  # two branches each saved the note, and the next save settled it
        lines[2]["supersedes"] = [lines[0]["id"]]
        lines[3]["supersedes"] = [lines[1]["id"], lines[2]["id"]]
    return lines


def _long_chain(versions: int, start: datetime) -> list[Line]:
    fields = {"kind": "decision", "namespace": "shared/limits"}
    return _chain("chain", versions, start, "The quokka quota is {} requests a minute.", fields)


def _chain(prefix: str, length: int, start: datetime, text: str, fields: Line) -> list[Line]:
    lines: list[Line] = []
    for version in range(length):
        memory_id = prefix + str(version).zfill(12 - len(prefix))
        line = {**fields, "id": memory_id, "text": text.format(version)}
        line["created"] = _at(start, days=360 * version / length)
        lines.append(line | {"supersedes": [lines[-1]["id"]]} if lines else line)
    return lines


def _messages(total: int, start: datetime) -> Iterator[Line]:
    """Broadcasts, of which all but the last three have expired."""
    for number in range(total):
        line = {"text": f"Deploy {number} is under way.", "kind": "episode", "namespace": "messages/@all"}
        line["created"] = _at(start, days=360 * number / total)
        if number < total - 3:
            line["valid_until"] = _at(start, days=360 * number / total + 1)
        yield line


def _at(moment: datetime, **later: float) -> str:
    return (moment + timedelta(**later)).isoformat()
