"""The words that start keepfs: which to write into a host's config, and how to know them again."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from itertools import takewhile

from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.model.fields import line
from keepfs.model.value import Value

Words = tuple[str, ...]

PORTABLE = ("keepfs",)
_GLOBAL_OPTIONS = ("--root", "--agent")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")
_WORD = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s;&|<>()])+""")
_JOINT = re.compile(r"[;&|<>\n]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_ONLY_HERE = (
    "The files name a command that may exist only on this machine, because {why}. Before you commit them, put "
    "keepfs on PATH (`pipx install .` in its clone) and run this again, or give --command."
)


class Launcher(Value):
    words: Words
    caution: str | None = None


def choose(given: str | None) -> Launcher:
    if given is not None:
        return _from_option(line("--command", given))
    if on_lasting_path("keepfs"):
        return Launcher(words=PORTABLE)
    why = "only this virtual environment puts keepfs on PATH" if on_path("keepfs") else "keepfs is not on PATH"
    for words in own_launchers():
        if _starts_anywhere(words):
            return Launcher(words=words, caution=_ONLY_HERE.format(why=why))
    raise NotFoundError("No command starts keepfs from outside this shell. Install it, or give --command.")


def own_launchers() -> list[Words]:
    """The ways to start this very installation. Without -P, a project's folder named keepfs would be imported."""
    script = shutil.which("keepfs", path=os.path.dirname(sys.executable))
    module = (_slashed(sys.executable), "-P", "-m", "keepfs")
    packages = os.path.dirname(sys.modules["keepfs"].__path__[0])
    return [*([(_slashed(script),)] if script else []), module, ("env", f"PYTHONPATH={packages}", *module)]


def on_path(program: str) -> str | None:
    return _find(program, _path_folders())


def on_lasting_path(program: str) -> str | None:
    """A host that is started from another shell, or from the desktop, has no environment activated."""
    return _find(program, [folder for folder in _path_folders() if not _is_activated(folder)])


def quote(words: Sequence[str]) -> str:
    if os.name == "nt":  # the one form that cmd and Git Bash read alike
        return " ".join(word if shlex.quote(word) == word else f'"{word}"' for word in words)
    return shlex.join(words)


def split(command: object) -> Words:
    """The words of one plain command. A line that joins several is the user's own, and gives none."""
    if isinstance(command, list):
        return tuple(command) if all(isinstance(word, str) for word in command) else ()
    if not isinstance(command, str) or _JOINT.search(_QUOTED.sub("", command)):
        return ()
    try:
        return tuple(shlex.split(command))
    except ValueError:
        return ()


def split_joined(command: object) -> list[Words]:
    """The words of each command in a line that joins or redirects them."""
    if not isinstance(command, str) or split(command):
        return []
    masked = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), command)
    return [
        split(command[piece.start() : piece.end()]) for piece in re.finditer(r"(?:(?!\d[<>])[^;&|<>()\n])+", masked)
    ]


def launcher_of(words: Words, subcommand: str) -> Words:
    """What stands before keepfs's arguments, if these words run that subcommand of it. Else nothing."""
    for at, word in enumerate(words, 1):
        if _names_keepfs(word) and operands(words[at:])[:1] == (subcommand,):
            return words[:at]
    return ()


def operands(words: Words) -> Words:
    """Without options, and the values of keepfs's own."""
    pairs = zip(("", *words), words, strict=False)
    return tuple(word for before, word in pairs if not word.startswith("-") and before not in _GLOBAL_OPTIONS)


def without_variables(words: Words) -> Words:
    """Without the `NAME=value` that a shell takes before a command."""
    return words[len([*takewhile(_ASSIGNMENT.match, words)]) :]


def program_of(words: Words) -> str:
    words = without_variables(words)
    inner = without_variables(words[1:]) if words[:1] == ("env",) else ()
    return inner[0] if inner and not inner[0].startswith("-") else "".join(words[:1])


def relaunched(command: str, old: Words, new: Words) -> str:
    """The line with another launcher. Its variables and arguments stay to the letter, since a shell expands them."""
    kept = 0 if without_variables(new) != new else len(old) - len(without_variables(old))
    if old[kept:] == new:
        return command
    words = list(_WORD.finditer(command))
    if len(words) < len(old) or split(command[: words[len(old) - 1].end()]) != old:
        return quote([*new, *split(command)[len(old) :]])
    return command[: words[kept].start()] + quote(new) + command[words[len(old) - 1].end() :]


def _from_option(given: str) -> Launcher:
    words = (given,) if os.path.isfile(given) else split(_slashed(given))
    if not words or not _names_keepfs(words[-1]):
        raise InvalidInputError(
            '--command must end in the keepfs program, as in "uv run keepfs" or /opt/bin/keepfs, and be one plain '
            "command. That is how --remove knows it again."
        )
    program, cautions = os.path.expanduser(words[0]), []
    if os.path.dirname(program) and not os.path.isabs(program):
        program = _slashed(os.path.abspath(program))
        cautions.append(f"Hosts run commands in other folders too, so the files name the full path, {program}.")
    if not shutil.which(program):
        cautions.append(f"{program} was not found on this machine, so nothing will run here until it is.")
    return Launcher(words=(program, *words[1:]), caution=" ".join(cautions) or None)


def _names_keepfs(word: str) -> bool:
    return bool(re.search(r"(?:^|[/\\])keepfs(?:[-_.][\w.-]*)?$", word, re.IGNORECASE))


def _starts_anywhere(words: Words) -> bool:
    import subprocess

    bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        return not subprocess.run([*words, "--version"], env=bare, capture_output=True, timeout=30).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False


def _path_folders() -> list[str]:
    return [folder for folder in os.get_exec_path() if os.path.isabs(folder)]


def _find(program: str, folders: list[str]) -> str | None:
    # Folder by folder, since on Windows a search of PATH starts in the current one.
    names = (program, f"{program}.exe") if os.name == "nt" else (program,)
    return next((found for f in folders for name in names if (found := shutil.which(os.path.join(f, name)))), None)


def _is_activated(folder: str) -> bool:
    prefix = os.path.dirname(os.path.normpath(folder))
    is_conda = prefix == os.environ.get("CONDA_PREFIX") and os.environ.get("CONDA_DEFAULT_ENV") != "base"
    return is_conda or os.path.isfile(os.path.join(prefix, "pyvenv.cfg"))


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")
