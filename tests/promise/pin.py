"""surface.txt, which records what has been promised, so that a removal is noticed even when the docs follow it."""

from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).with_name("surface.txt")
_HEAD = """\
# What keepfs promises: all that the user docs show. Each line is a subject, and after the colon its details.
# `python scripts/regenerate.py` records additions. Take something out only with an upgrade step in CHANGELOG.md.
"""


class Promise(NamedTuple):
    subject: str
    """A function, class, command, tool or route."""
    detail: str = ""
    """One of the subject's options, fields or values. Empty for the promise that the subject exists."""

    def __str__(self):
        return f"{self.subject}: {self.detail}" if self.detail else self.subject


def read():
    """The set of promises under each title."""
    sections = {}
    for line in PATH.read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            promises = sections[line.removeprefix("## ")] = set()
        elif line and not line.startswith("#"):
            subject, _, details = line.partition(": ")
            promises.update(Promise(subject, detail) for detail in ("", *details.split("; ")))
    return sections


def write(sections):
    lines = [_HEAD.rstrip()]
    for title, promises in sections.items():
        lines += ["", f"## {title}"]
        for subject in sorted({promise.subject for promise in promises}):
            details = sorted(promise.detail for promise in promises if promise.subject == subject and promise.detail)
            lines.append(str(Promise(subject, "; ".join(details))))
    PATH.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")


def breach(broken):
    """What to tell someone whose change breaks these promises."""
    listed = "".join(f"\n  {promise}" for promise in sorted(broken))
    return (
        f"The docs promised these, and they are changed or gone:{listed}\n"
        "Put them back. A deliberate break is allowed only with an upgrade step in CHANGELOG.md: write that step, "
        f"then delete these from tests/promise/{PATH.name}."
    )
