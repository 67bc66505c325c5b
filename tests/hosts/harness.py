"""Runs real agent hosts, headless, against scripted_model.py, and returns what the model was sent.

    person = Person(tmp_path)                       # a scratch home, with keepfs on its PATH
    project = person.repository("shop")
    person.keepfs(project, "init")
    person.keepfs(project, "generate", "agent", "codex")
    session = person.run(CODEX, project, "Fix the build", CODEX.shell("make"), CODEX.mcp("keepfs_recall", query="make"))
    session.turns[0].text, session.turns[1].new     # the first request, and what the second one added

A host gets an empty environment, a dummy key, and namespaces of its own: it can reach nothing but the scripted model,
and none of its processes outlives it. install.sh installs the versions in package.json.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hosts.scripted_model import ORIGIN
from support import git, need

HERE = Path(__file__).parent
# Read on import, before a fixture gives the test a cache folder of its own.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PROGRAMS = Path(os.environ.get("KEEPFS_TEST_HOSTS") or _CACHE / "keepfs-ci-hosts") / "node_modules/.bin"
_ALONE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child")
_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_KEY = "dummy"
# A host hides what a hook writes to stderr, and what it hands the MCP server.
_LAUNCHER = """#!/bin/sh
case " $* " in
  *" hook "*) exec 2>>"{folder}/hook-errors" ;;
  *" mcp "*) env >"{folder}/server-variables" ;;
esac
exec "{python}" -P -m keepfs "$@"
"""


class TooBusyError(Exception):
    """A hook gave up at its own time limit, so the run shows nothing about the host."""


def patiently(scenario, folder):
    """Call `scenario(person)`, and start anew if the machine was too busy for a hook. Nothing else is retried."""
    for attempt in ("first", "second"):
        with suppress(TooBusyError):
            return scenario(Person(folder / attempt))
    return scenario(Person(folder / "last"))


def say(text):
    return {"say": text}


def call(tool, **arguments):
    return {"tool": tool, "input": arguments}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


class Claude:
    name = "claude"
    rules = "CLAUDE.md"
    transcripts = ".claude/projects"
    variables = (
        ("ANTHROPIC_BASE_URL", ORIGIN),
        ("ANTHROPIC_AUTH_TOKEN", _KEY),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("MCP_CONNECT_TIMEOUT_MS", "60000"),  # for a busy machine
    )

    def configure(self, home):
        write(home / ".claude/settings.json", {"enableAllProjectMcpServers": True})

    def arguments(self, project, prompt):
        return ["-p", prompt, "--output-format", "json", "--allowedTools", "Bash,Edit,Write,mcp__keepfs"]

    def shell(self, command):
        return call("Bash", command=command)

    def create(self, path, text):
        return call("Write", file_path=str(path), content=text)

    def mcp(self, tool, **arguments):
        return call(f"mcp__keepfs__{tool}", **arguments)

    def delegate(self, task):
        """The steps that start a subagent, answer it, and wait for it."""
        start = call("Agent", description="Look", prompt=task, subagent_type="general-purpose", run_in_background=False)
        return [start, say("Seen.")]

    def resuming(self, project, prompt):
        return [*self.arguments(project, prompt), "--continue"]


class Codex:
    name = "codex"
    rules = "AGENTS.md"
    transcripts = ".codex/sessions"
    variables = (("SCRIPTED_KEY", _KEY),)

    def configure(self, home):
        write(
            home / ".codex/config.toml",
            f"""model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
mcp_optional_startup_grace_ms = 60000 # for a busy machine

[model_providers.scripted]
name = "Scripted"
base_url = "{ORIGIN}/v1"
wire_api = "responses"
env_key = "SCRIPTED_KEY"
""",
        )

    def arguments(self, project, prompt):
        trust = ["-c", f'projects={{"{project}"={{trust_level="trusted"}}}}', "--dangerously-bypass-hook-trust"]
        return ["exec", "--json", "--sandbox", "danger-full-access", *trust, prompt]

    def shell(self, command):
        return call("exec_command", cmd=command, login=False, yield_time_ms=30_000)

    def create(self, path, text):
        return {"tool": "apply_patch", "input": f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch\n"}

    def mcp(self, tool, **arguments):
        return call(f"mcp__keepfs.{tool}", **arguments)

    def delegate(self, task):
        """Its subagent runs beside it, so the model's next request is held back until the subagent's has come."""
        return [call("multi_agent_v1.spawn_agent", message=task), {**say("Seen."), "only_for": task}]

    def resuming(self, project, prompt):
        return [*self.arguments(project, "resume"), "--last", prompt]


class Gemini:
    name = "gemini"
    rules = "GEMINI.md"
    transcripts = ".gemini/tmp"
    variables = (
        ("GOOGLE_GEMINI_BASE_URL", ORIGIN),
        ("GEMINI_API_KEY", _KEY),
        ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        ("GEMINI_CLI_NO_RELAUNCH", "true"),  # or it starts twice, to set the size of its heap
    )

    def configure(self, home):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        write(home / ".gemini/settings.json", settings)

    def arguments(self, project, prompt):
        return ["--model", "gemini-2.5-pro", "--approval-mode", "yolo", "-p", prompt]

    def shell(self, command):
        return call("run_shell_command", command=command)

    def create(self, path, text):
        return call("write_file", file_path=str(path), content=text)

    def mcp(self, tool, **arguments):
        return call(f"mcp_keepfs_{tool}", **arguments)

    def delegate(self, task):
        start = call("invoke_agent", agent_name="generalist", prompt=task)
        return [start, call("complete_task", result={"response": "Seen."})]

    def resuming(self, project, prompt):
        return [*self.arguments(project, prompt), "--resume", "latest"]


class Opencode:
    name = "opencode"
    rules = "AGENTS.md"
    transcripts = None
    variables = (
        ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
        ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
        ("npm_config_offline", "true"),  # or it tries for a minute to fetch the types for plugins
    )

    def configure(self, home):
        options = {"baseURL": f"{ORIGIN}/v1", "apiKey": _KEY}
        model = {"limit": {"context": 200_000, "output": 8000}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"qwen": model}}
        settings = {"autoupdate": False, "share": "disabled", "snapshot": False, "model": "scripted/qwen"}
        write(home / ".config/opencode/opencode.json", {**settings, "provider": {"scripted": provider}})

    def arguments(self, project, prompt):
        return ["run", "--title", "Test", prompt]

    def shell(self, command):
        return call("bash", command=command, description="Run it")

    def create(self, path, text):
        return call("write", filePath=str(path), content=text)

    def mcp(self, tool, **arguments):
        return call(f"keepfs_{tool}", **arguments)

    def delegate(self, task):
        return [call("task", description="Look", prompt=task, subagent_type="general"), say("Seen.")]

    def resuming(self, project, prompt):
        return [*self.arguments(project, prompt), "--continue"]


HOSTS = CLAUDE, CODEX, GEMINI, OPENCODE = Claude(), Codex(), Gemini(), Opencode()


def _strings(value):
    if isinstance(value, str):
        return [value]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for item in inner for text in _strings(item)]


@dataclass
class Turn:
    """One request to the model."""

    body: dict
    text: str
    """All its text, but for the tools' schemas."""
    new: str
    """The lines that it has more often than the request before it."""

    @property
    def tools(self):
        """The tools that it offers, as JSON."""
        return json.dumps(self.body["tools"])


@dataclass
class Session:
    turns: list[Turn]
    output: str
    """What the host printed."""
    steps: tuple

    def after(self, step):
        """What the model was sent in return for this step of its script."""
        return self.turns[next(at for at, each in enumerate(self.steps, 1) if each is step)].new


def _turns(sent):
    turns, before = [], Counter()
    for request in map(json.loads, sent.read_text().splitlines()):
        if request["is_turn"]:
            text = "\n".join(_strings({**request["body"], "tools": None}))
            lines = Counter(text.splitlines())
            turns.append(Turn(request["body"], text, "\n".join((lines - before).elements())))
            before = lines
    return turns


class Person:
    """Someone who has keepfs and the four hosts, and a home in which nothing else has happened."""

    def __init__(self, folder):
        need("the hosts that tests/hosts/install.sh installs", all((PROGRAMS / host.name).exists() for host in HOSTS))
        need("iproute2", shutil.which("ip", path=_SYSTEM_PATH))
        need("Linux namespaces", shutil.which("unshare") and not subprocess.run([*_ALONE, "true"]).returncode)
        self.folder = folder
        self.home = folder / "home"
        programs = folder / "bin"
        write(programs / "keepfs", _LAUNCHER.format(python=sys.executable, folder=folder))
        (programs / "keepfs").chmod(0o755)
        (folder / "tmp").mkdir()
        self.variables = {
            "HOME": str(self.home),
            "PATH": f"{programs}:{PROGRAMS}:{_SYSTEM_PATH}",
            "TMPDIR": str(folder / "tmp"),
            "LOGNAME": "pat",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "KEEPFS_MEANING": "off",
            "KEEPFS_RESIDENT": "off",
        }
        for host in HOSTS:
            host.configure(self.home)

    def repository(self, name):
        project = self.folder / name
        write(project / "README.md", f"# {name}\n")
        for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Start"]):
            git(project, *arguments)
        return project

    def keepfs(self, folder, *arguments):
        """Run keepfs as the person would, and return what it prints."""
        return self._run(folder, ["keepfs", *arguments], {}).stdout

    def run(self, host, folder, prompt, *steps, options=()):
        """Give a host one prompt, which the model answers with these steps."""
        return self.command(host, folder, [*host.arguments(folder, prompt), *options], steps)

    def command(self, host, folder, arguments, steps=()):
        script, sent = self.folder / "script.json", self.folder / "sent.jsonl"
        write(script, steps)
        model = [sys.executable, "-I", HERE / "scripted_model.py", script, sent]
        errors = self.folder / "hook-errors"
        write(errors, "")
        done = self._run(folder, [*_ALONE, *model, PROGRAMS / host.name, *arguments], dict(host.variables))
        if re.search(r"error: .* within [\d.]+ s", errors.read_text()):
            raise TooBusyError(errors.read_text())
        assert "error:" not in errors.read_text()
        return Session(_turns(sent), done.stdout + done.stderr, tuple(steps))

    def _run(self, folder, command, variables):
        variables = {**self.variables, "PWD": str(folder), **variables}
        done = subprocess.run(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done
