"""Ask a host's own model one question, through the host's headless command.

The host runs in an empty folder, with no tool, no MCP server and none of keepfs's hooks. It signs in as it always does.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial

from keepfs.errors import ProviderError
from keepfs.gate.secrets import redacted
from keepfs.sources.distilling.asking import Model
from keepfs.system import machine
from keepfs.system.files import explained

_SECONDS = 600
_CODEX_FEATURES = (
    "hooks", "shell_tool", "unified_exec", "apps", "plugins", "multi_agent", "view_image", "image_generation",
    "browser_use", "computer_use", "goals", "sleep_tool", "tool_suggest", "memories",
)  # fmt: skip
_CODEX_NO_TOOLS = {
    "apply_patch_tool_type": None,
    "experimental_supported_tools": (),
    "multi_agent_version": None,
    "supports_search_tool": False,
    "tool_mode": None,
}


class _Run:
    """One host in one scratch folder."""

    def __init__(self, program: str, folder: str) -> None:
        self._program = program
        self._folder = folder

    def file(self, name: str, text: str) -> str:
        path = os.path.join(self._folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
        return path

    def __call__(self, *arguments: str, data: str = "", **variables: str) -> str:
        name = os.path.basename(self._program)
        try:
            done = subprocess.run(
                [self._program, *arguments],
                input=data,
                cwd=self._folder,
                env={**os.environ, "PWD": self._folder, "KEEPFS_HOOKS": "off", **variables},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ProviderError(f"{name} did not answer within {_SECONDS} s. Check that it runs by itself.") from None
        if done.returncode:
            cause = " ".join(redacted(done.stderr.strip() or done.stdout).split())[-300:]
            raise ProviderError(f"{name} failed ({cause}). Check that it is signed in and up to date.")
        return done.stdout


def _claude(run: _Run, instructions: str, data: str) -> str:
    alone = ("--safe-mode", "--tools", "", "--strict-mcp-config", "--no-session-persistence")
    return run("-p", *alone, "--system-prompt-file", run.file("instructions.md", instructions), data=data)


def _codex(run: _Run, instructions: str, data: str) -> str:
    """Codex has no one switch for tools: they come from its features, its MCP servers and its catalogue of models.

    Ignoring the person's settings would be simpler, but would change the provider that the excerpts go to.
    """
    settings = [f"--config=features.{feature}=false" for feature in _CODEX_FEATURES]
    try:
        servers = [server["name"] for server in json.loads(run(*settings, "mcp", "list", "--json"))]
        models = [model | _CODEX_NO_TOOLS for model in json.loads(run(*settings, "debug", "models"))["models"]]
    except (ValueError, LookupError, TypeError):
        raise ProviderError("codex did not list its tools, so they cannot be turned off. Update it.") from None
    more = (
        "mcp_servers={" + ",".join(f"{_toml(name)}={{enabled=false}}" for name in servers) + "}",
        f"model_catalog_json={_toml(run.file('models.json', json.dumps({'models': models})))}",
        f"model_instructions_file={_toml(run.file('instructions.md', instructions))}",
        'web_search="disabled"',
        "tools.experimental_request_user_input.enabled=false",
        "tools.update_plan.enabled=false",
        "notify=[]",
    )
    alone = ("--skip-git-repo-check", "--ephemeral", "--sandbox", "read-only")
    return run("exec", *alone, *settings, *(f"--config={each}" for each in more), "-", data=data)


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _gemini(run: _Run, instructions: str, data: str) -> str:
    policy = run.file("policy.toml", '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 999\n')
    run.file(".gemini/settings.json", json.dumps({"hooksConfig": {"enabled": False}, "tools": {"core": []}}))
    alone = ("--admin-policy", policy, "--policy", policy, "--allowed-mcp-server-names", "none", "--extensions", "none")
    system = run.file("instructions.md", instructions)
    # Without a model, it would make a second call to choose one.
    return run(
        *alone,
        "--model",
        os.environ.get("GEMINI_MODEL") or "flash",
        "-p",
        "",
        data=data,
        GEMINI_SYSTEM_MD=system,
        GEMINI_CLI_TRUST_WORKSPACE="true",
    )


def _opencode(run: _Run, instructions: str, data: str) -> str:
    agent = {"mode": "primary", "prompt": instructions, "permission": {"*": "deny"}}
    run.file("opencode.json", json.dumps({"agent": {"keepfs-learn": agent}, "share": "disabled"}))
    alone = ("--pure", "--agent", "keepfs-learn", "--title", "keepfs learn")
    return run("run", *alone, data=data, OPENCODE_PERMISSION='{"*":"deny"}')


# Each host's command, and about how many tokens it adds to a call.
HOSTS: dict[str, tuple[Callable[[_Run, str, str], str], int]] = {
    "claude": (_claude, 500),
    "codex": (_codex, 2000),
    "gemini": (_gemini, 500),
    "opencode": (_opencode, 200),
}


def host_model(name: str) -> Model:
    if not (program := shutil.which(name)):
        raise ProviderError(f"There is no `{name}` on the PATH. Install it, or choose another with --with.")
    ask, own_tokens = HOSTS[name]
    answer = partial(_answer, ask, os.path.abspath(program))
    return Model(name=f"{name}'s model, on your account there", answer=answer, own_tokens=own_tokens)


def _answer(ask: Callable[[_Run, str, str], str], program: str, instructions: str, data: str) -> str:
    # Hosts read settings from the folders above their own, and anyone can write to the system's temporary one.
    with explained("run", program):
        os.makedirs(machine.cache_home(), exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix="learn-", dir=machine.cache_home(), ignore_cleanup_errors=True
        ) as folder:
            return ask(_Run(program, folder), instructions, data)
