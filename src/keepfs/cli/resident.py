"""`resident`, which shows or ends the resident process."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import Any

from keepfs.cli import render
from keepfs.cli.invocation import Invocation, declare_actions
from keepfs.system import resident


def declare_resident(parser: ArgumentParser) -> None:
    actions = {
        "status": (status, "", "say whether it runs, and what it holds"),
        "stop": (stop, "", "end it now; the next recall or hook starts another"),
    }
    declare_actions(
        parser, actions, "keepfs resident", "keepfs resident stop", "keepfs config set --user resident.mode off"
    )


def status(call: Invocation) -> None:
    about = resident.describe()
    call.console.result({"resident": about}, lambda: f"The resident process: {summary(about)}.")


def stop(call: Invocation) -> None:
    was_running = resident.stop()
    call.console.result({"stopped": was_running}, lambda: "Stopped." if was_running else "No resident process runs.")


def summary(about: dict[str, Any] | None) -> str:
    if not about:
        return "not running"
    stores = render.counted(len(about["stores"]), "store")
    minutes = -(-about["ends_in"] // 60)
    return f"process {about['pid']}, {about['megabytes']} MB, {stores}, ends in {minutes} min unless it is used"
