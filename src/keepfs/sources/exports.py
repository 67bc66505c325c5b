"""Write an export as JSON Lines, as CSV for a spreadsheet, or as markdown for a person."""

from __future__ import annotations

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from keepfs.model.fields import FIELD_NAMES, VERSION_KEY
from keepfs.model.record import FORMAT, KINDS, NOT_MEMORIES
from keepfs.model.times import local_day, parse_time
from keepfs.text.quotes import printable, quoted

Lines = Iterable[dict[str, Any]]
"""Memories, as `Memory.export` yields them. Each writer returns how many it wrote."""

_FIRST_COLUMNS = (VERSION_KEY, "text", "kind", "created", "author", "tags", "namespace")
_LAST_COLUMNS = ("extra", "events", "code_evidence")
_COLUMNS = (*_FIRST_COLUMNS, *(n for n in FIELD_NAMES if n not in _FIRST_COLUMNS + _LAST_COLUMNS), *_LAST_COLUMNS)
_SECTIONS = (*KINDS, *NOT_MEMORIES)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# A cell that a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NEEDS_ESCAPE = re.compile(
    rf"(?i)[\s'=+@#＝＋－＠-]|(?:true|false)$|(?=.{{1,40}}$)(?=.*\d)(?:[\d\s.,:/%$€£¥()e+-]|[ap]m|{_MONTH})+$"
)


def write_jsonl(lines: Lines, file: TextIO) -> int:
    count = 0
    for line in lines:
        text = json.dumps(line, ensure_ascii=False)
        # Many readers also split lines at Unicode's own line separators, so a line that has one is escaped.
        file.write((text if text.isascii() or len(text.splitlines()) == 1 else json.dumps(line)) + "\n")
        count += 1
    return count


def write_csv(lines: Lines, file: TextIO) -> int:
    """Write a table that `import` reads back to the same memories."""
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    file.write("\ufeff" + ",".join(_COLUMNS) + "\r\n")
    # With every text in quotes, a spreadsheet that splits at semicolons finds no formula after one.
    rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    count = 0
    for line in lines:
        rows.writerow([_cell(line.get(name, "")) for name in _COLUMNS])
        count += 1
    return count


def _cell(value: Any) -> object:
    if isinstance(value, (int, float)):
        return value
    if isinstance(value, list) and all(isinstance(item, str) and "," not in item and item[0] != "[" for item in value):
        value = ", ".join(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if _NEEDS_ESCAPE.match(text) else text


def write_markdown(lines: Lines, file: TextIO, *, project: str, is_live: Callable[[str], bool]) -> int:
    """Write one document, by namespace and kind. Texts are quoted, so none can pose as a heading or another memory."""
    sections: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for line in lines:
        sections[line["namespace"], _SECTIONS.index(line["kind"])].append(_entry(line, is_live(line["id"])))
    file.write(f"<!-- {VERSION_KEY}: {FORMAT} -->\n# Memory of {_escaped(project)}\n")
    last = None
    for namespace, kind in sorted(sections):
        if namespace != last:
            file.write(f"\n## {_escaped(namespace)}\n")
        file.write(f"\n### {_SECTIONS[kind].capitalize()}\n")
        file.writelines(sections[namespace, kind])
        last = namespace
    return sum(map(len, sections.values()))


def _entry(line: dict[str, Any], is_live: bool) -> str:
    parts = [f"`{line['id']}`"]
    if not is_live:
        parts.append("**not live**")
    about = " · ".join([*parts, *map(_escaped, _details(line))])
    return f"\n{about}\n\n{quoted(line['text'])}\n"


def _details(line: dict[str, Any]) -> Iterator[str]:
    yield _day(line["created"])
    yield from filter(None, map(line.get, ("author", "note_name")))
    lists = {name: line.get(name) for name in ("tags", "applies_to", "supersedes")}
    lists["about"] = ["#".join(filter(None, (a["file"], a.get("symbol")))) for a in line.get("anchors", ())]
    yield from (f"{name} {', '.join(items)}" for name, items in lists.items() if items)
    for label, name in (("from", "source"), ("until", "valid_until")):
        if name in line:
            yield f"{label} {line[name]}"
    yield from (f"{event['action']} {_day(event['at'])}" for event in line.get("events", ()))


def _day(time: str) -> str:
    return local_day(parse_time("time", time))


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>])", r"\\\1", printable(text))
