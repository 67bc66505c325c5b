"""Notice that a command which kept failing has succeeded, and ask the agent what the trap was.

The state is in the session's receipts, whose `trace` holds a checksum of the command's name and the error's signature.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from keepfs.agents.hooks.call import Call
from keepfs.agents.hooks.history import CODED, FAILED, MENDED, TRAPPED
from keepfs.agents.hooks.learning import HOW_TO_SAVE, ask
from keepfs.agents.hooks.payload import is_editing, touched_files
from keepfs.cues.failures import Failure, clues
from keepfs.cues.shell import Command
from keepfs.memory.receipts import Receipt, Trap, checksum

_FAILURES = 2
_PER_SESSION = 3
_MOST_SIGNATURES = 3
_SETTINGS = r"""(?xi)
    (?:^|[/\\])(?:[^./\\]*|\.[\w.-]+|.*\.config\.\w+|conftest\.py|setup\.py)$
    | \.(?:jsonc?|ya?ml|toml|ini|cfg|conf|env|lock|xml|txt|md|mod|gradle|properties|\w+proj)$
"""
_REQUEST = (
    "keepfs: `{name}` works now, after {count} failures. If the cause was a trap that a later session could fall into, "
    f"save the command, its error and the fix as one sentence with {HOW_TO_SAVE}. If not, ignore this."
)


def follow(call: Call, commands: Sequence[Command], failure: Failure | None, *, is_explained: bool) -> None:
    """Take note of a tool call. `commands` are those that have just ended, with `failure` or else with success."""
    payload, history = call.payload, call.history
    if not call.learns:
        return
    if is_editing(payload.tool_name):
        is_code = any(not re.search(_SETTINGS, file) for file in touched_files(payload.tool_input, call.folder))
        if is_code and history.failures[-1].event != CODED:
            call.record(CODED)
    elif failure and commands and not failure.is_ordinary and not is_explained and failure.lines:
        is_twice = payload.tool_use and history.just_did(FAILED, payload.key)
        never_ran = re.search(r"\bcd:", failure.lines[0])
        if not (is_twice or never_ran or _is_scratch(commands[-1])):
            trace = (checksum(commands[-1].name), _spelling(commands), failure.signatures[0], *clues(failure))
            call.record(FAILED, trace=" ".join(trace))
    elif not failure:
        for command in (each for each in commands if not _is_scratch(each)):
            _on_success(call, command, _spelling(commands))


def _on_success(call: Call, command: Command, spelling: str) -> None:
    name = checksum(command.name)
    failed, was_coded = _streak(call.history.failures, name)
    if not failed:
        return
    signatures = list(dict.fromkeys(trace[2] for trace in failed))[:_MOST_SIGNATURES]
    asked = [receipt.trace for receipt in call.history.failures if receipt.event == TRAPPED]
    # If the same command passes once the code has changed, the fault was in the work itself.
    is_trap = len(failed) >= _FAILURES and not (was_coded and spelling == failed[-1][1])
    if is_trap and len(asked) < _PER_SESSION and not any(signatures[0] in trace for trace in asked):
        call.record(TRAPPED, trace=" ".join((name, *signatures)))
        shown = " ".join((command.program, *command.operands[: 2 if "run" in command.operands[:1] else 1]))
        shown = shown if " " in command.name else command.program
        words = dict.fromkeys(clue for trace in failed for clue in trace[3:])
        line = _REQUEST.format(name=re.sub(r"[^\w ./:+-]", "", shown)[:60], count=len(failed))
        ask(call, line, "a command that kept failing", trap=Trap(signatures=tuple(signatures), clues=tuple(words)))
    else:
        call.record(MENDED, trace=name)


def _streak(receipts: Sequence[Receipt], name: str) -> tuple[list[list[str]], bool]:
    """The traces of a command's failures since it last succeeded, and whether code was edited after the last."""
    failed: list[list[str]] = []
    was_coded = False
    for receipt in receipts:
        trace = receipt.trace.split()
        if receipt.event == CODED:
            was_coded = True
        elif trace[:1] == [name]:
            failed, was_coded = [*failed, trace] if receipt.event == FAILED and trace[2:] else [], False
    return failed, was_coded


def _spelling(commands: Sequence[Command]) -> str:
    """A checksum of how the programs are started. Their options and files change in the course of any work."""
    return checksum(str([(each.name, each.has_runner, sorted(each.variables)) for each in commands]))


def _is_scratch(command: Command) -> bool:
    """Whether it is a look around, a call for help, or a script that the agent wrote on the spot."""
    is_inline = command.program in ("python", "node", "ruby") and (
        command.operands[:1] in ((), ("-",)) or not command.options.isdisjoint(("-c", "-e"))
    )
    return command.only_looks or is_inline or not command.options.isdisjoint(("--help", "--version"))
