"""Leave to another process what a host will not wait for."""

from __future__ import annotations

import sys
from subprocess import DEVNULL, Popen

from keepfs import Memory


def start(memory: Memory, *arguments: str) -> None:
    # -P: the current folder is the project's, and may hold a keepfs.py.
    command = [sys.executable, "-P", "-m", "keepfs", "--root", str(memory.root), *arguments]
    Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
