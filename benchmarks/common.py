"""What the benchmarks share: scratch stores, data files, baselines and tables."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

KEEPFS = str(Path(sys.executable).parent / "keepfs")
BARE_PYTHON = [sys.executable, "-c", "import sqlite3, json"]


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


@contextmanager
def scratch(keep: Path | None = None) -> Iterator[Path]:
    """A folder for stores, with a cache and a config of its own. Downloaded models stay where they are."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    with tempfile.TemporaryDirectory(prefix="keepfs-benchmark-") as temporary:
        folder = (keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.update(XDG_CACHE_HOME=str(folder / "cache"), XDG_CONFIG_HOME=str(folder / "config"))
        os.environ["XDG_DATA_HOME"] = str(folder / "data")
        os.environ["KEEPFS_MEANING"] = "off"  # a benchmark that wants a model names its mode
        os.environ.update(KEEPFS_RUNTIME_DIR=temporary, KEEPFS_RESIDENT="off")
        yield folder


@contextmanager
def by_meaning(root: Path) -> Iterator[None]:
    """Let commands recall by meaning, as they do for users, with every memory of this store embedded."""
    del os.environ["KEEPFS_MEANING"]
    try:
        subprocess.run([KEEPFS, "--root", str(root), "embed"], check=True, stdout=subprocess.DEVNULL)
        yield
    finally:
        os.environ["KEEPFS_MEANING"] = "off"


@contextmanager
def resident(root: Path) -> Iterator[Callable[[], int]]:
    """Have a resident process answer for this store, with its chores done. Gives a function for its size in MB."""

    def ask(*arguments: str) -> Any:
        return json.loads(subprocess.check_output([KEEPFS, "--json", "--root", str(root), *arguments]))

    os.environ["KEEPFS_RESIDENT"] = "on"
    try:
        ask("recall", "starting it")
        while not ((about := ask("resident")["resident"]) and about["is_ready"]):
            time.sleep(0.2)
        yield lambda: ask("resident")["resident"]["megabytes"]
    finally:
        ask("resident", "stop")
        os.environ["KEEPFS_RESIDENT"] = "off"


class PlainFts5:
    """What one would write in an afternoon: BM25 over stemmed words, with the query's words joined by OR."""

    def __init__(self, texts: Iterable[str], path: str = ":memory:") -> None:
        self._db = sqlite3.connect(path)
        self._db.execute("DROP TABLE IF EXISTS plain")
        self._db.execute("CREATE VIRTUAL TABLE plain USING fts5(text, tokenize='porter unicode61')")
        with self._db:
            self._db.executemany("INSERT INTO plain (rowid, text) VALUES (?, ?)", enumerate(texts))

    def search(self, query: str, k: int, leave_out: frozenset[str] = frozenset()) -> list[tuple[int, str]]:
        words = dict.fromkeys(word for word in re.findall(r"\w+", query.lower()) if word not in leave_out)
        match = " OR ".join(f'"{word}"' for word in words)
        sql = "SELECT rowid, text FROM plain WHERE plain MATCH ? ORDER BY rank LIMIT ?"
        return self._db.execute(sql, (match, k)).fetchall() if match else []


def ratio(ours: float, baseline: float) -> str:
    """Two times in milliseconds, as a cell of a table."""
    return f"{ours / baseline:.2f}x ({ours:.1f} / {baseline:.1f} ms)"


def print_table(header: list[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a markdown table."""
    cells = [header, *([f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print("", *("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells), sep="\n", flush=True)
