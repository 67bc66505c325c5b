"""`policy`, which explains what an agent may do."""

from __future__ import annotations

from argparse import ArgumentParser

from keepfs.cli import render
from keepfs.cli.invocation import Invocation, declare_actions


def declare_policy(parser: ArgumentParser) -> None:
    actions = {"explain": (_explain, "AGENT PATH", "whether it may read and write there, by which rule")}
    declare_actions(parser, actions, "keepfs policy explain scout /memory/shared/market/btc.md")


def _explain(call: Invocation) -> None:
    found = call.memory.policy.explain(*call.options.arguments)
    rows: dict[str, object] = {"agent": found.agent, "folder": found.namespace}
    for verb, permission in (("read", found.read), ("write", found.write)):
        rows[verb] = f"{'allowed' if permission.allowed else 'denied'}: {permission.reason}"
    quotas = {"memories": found.max_memories, "bytes": found.max_bytes}
    rows["quota"] = ", ".join(f"{limit:,} {what}" for what, limit in quotas.items() if limit is not None) or "none"
    call.console.result(found, lambda: render.table(call.console, rows))
