"""Start a process for work that its caller will not wait for. It ends by itself when that work is done."""

from __future__ import annotations

import os
import sys
from subprocess import DEVNULL, Popen
from typing import Any

_started: list[Popen[bytes]] = []


def start(module: str, *arguments: str, **options: Any) -> None:
    """Run one of keepfs's modules, detached from the caller's terminal and folder. `options` go to `Popen`."""
    _started[:] = [process for process in _started if process.poll() is None]  # or a service would gather zombies
    command = [sys.executable, "-P", "-m", module, *arguments]  # -P: the current folder may hold a keepfs.py
    options.setdefault("cwd", os.path.abspath(os.sep))  # or the caller's disk could not be unmounted
    _started.append(Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True, **options))
