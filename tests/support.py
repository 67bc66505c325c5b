"""Helpers for tests. Fixtures are in conftest.py."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent
KEEPFS = [sys.executable, "-m", "keepfs"]
# Put together here, so that no scanner takes this file for a leak.
TOKEN = "ghp" + "_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
LEFT_OUT = "Not in the quick tier"
is_quick_run = False  # set by tiers.py


def need(what, found=True):
    """Say that a test needs more than the quick tier has: a service, a program, root or an optional library.

    `--quick` then leaves the test out. In any other run, `found` says whether this machine has it, and is returned.
    """
    if is_quick_run:
        pytest.skip(f"{LEFT_OUT}: it needs {what}")
    if not found:
        unavailable(f"This test needs {what}")
    return found


def unavailable(reason):
    """Skip the test, since a laptop may lack something. In CI, which must have everything, fail it."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


class Clock:
    """A clock for `Memory` that moves one second each time it is read, and whole days by `advance`."""

    def __init__(self):
        self.now = datetime(2026, 3, 2, 9, tzinfo=UTC)

    def __call__(self):
        self.now += timedelta(seconds=1)
        return self.now

    def advance(self, days):
        self.now += timedelta(days=days)


class Command:
    """Runs the real `keepfs` in a folder, and fails on a traceback or an unexpected exit status."""

    def __init__(self, folder, prefix=()):
        self.folder = folder
        self.prefix = prefix

    def __call__(self, *arguments, status=0, stdin="", env=None):
        done = subprocess.run(
            [*self.prefix, *KEEPFS, *map(str, arguments)],
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, **(env or {})},
            timeout=120,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self("--json", *arguments, **options).stdout)

    def recall(self, *arguments, **options):
        return [hit["text"] for hit in self.json("recall", *arguments, **options)["hits"]]


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main"]
    done = subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "work")


def texts(entries):
    return [entry.text for entry in entries]


def episodes(*lines, thread="chat", created="2026-01-05T10:00:00Z"):
    """Records for `Memory.import_`: one conversation, with a turn for each line."""
    return [
        {"text": text, "ref": f"{thread}:{n}", "thread": thread, "created": created} for n, text in enumerate(lines)
    ]


def files_holding(needle, *folders):
    """The files under `folders` whose name or content has the text `needle`, in any letter case."""
    needle = needle.lower()
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in paths if needle in path.name.lower() or needle.encode() in path.read_bytes().lower()]
