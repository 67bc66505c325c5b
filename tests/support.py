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


def unavailable(reason):
    """A laptop may lack something that CI must have."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Clock:
    """Moves a second each time it is read, and days when told to."""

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
    return [
        {"text": text, "ref": f"{thread}:{n}", "thread": thread, "created": created} for n, text in enumerate(lines)
    ]


def files_holding(needle, *folders):
    """The files whose name or bytes have it, in any letter case."""
    needle = needle.lower()
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in paths if needle in path.name.lower() or needle.encode() in path.read_bytes().lower()]
