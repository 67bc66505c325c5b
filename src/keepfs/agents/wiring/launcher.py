"""The launcher: the words that start keepfs. Which to write into a host's config, and how to recognise them there."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from itertools import dropwhile

from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.model.fields import line
from keepfs.model.value import Value

Words = tuple[str, ...]

PORTABLE = ("keepfs",)
_GLOBAL_OPTIONS = ("--root", "--agent")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")
_WORD = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s;&|<>()])+""")
_JOINT = re.compile(r"[;&|<>\n]")
_PIECE = re.compile(r"(?:(?!\d[<>])[^;&|<>()\n])+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_ONLY_HERE = (
    "The files name a command that may exist only on this machine, because {why}. Before you commit them, put "
    "keepfs on PATH (`pipx install .` in its clone) and run this again, or give --command."
)


class Launcher(Value):
    words: Words
    caution: str | None = None


def choose(given: str | None) -> Launcher:
    """The launcher to write: --command if it was given, else `keepfs` if that is on PATH, else this installation."""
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
    """The ways to start this installation. Without -P, Python would import a project's folder named keepfs."""
    script = shutil.which("keepfs", path=os.path.dirname(sys.executable))
    module = (_slashed(sys.executable), "-P", "-m", "keepfs")
    packages = os.path.dirname(sys.modules["keepfs"].__path__[0])
    launchers: list[Words] = [(_slashed(script),)] if script else []
    return [*launchers, module, ("env", f"PYTHONPATH={packages}", *module)]


def on_path(program: str) -> str | None:
    return _find(program, _path_folders())


def on_lasting_path(program: str) -> str | None:
    """The program's path, leaving out activated environments: a host that is started elsewhere does not have them."""
    return _find(program, [folder for folder in _path_folders() if not _is_activated(folder)])


def quote(words: Sequence[str]) -> str:
    """The words as one line for a shell."""
    return quote_for_windows(words) if os.name == "nt" else shlex.join(words)


def quote_for_windows(words: Sequence[str]) -> str:
    """The words in the one form that PowerShell, cmd and Git Bash read alike, since a host may use any of them.

    PowerShell takes a line that starts with a quote for a string, and the `&` that it then needs is an error in the
    other two. So a program's quotes open after its drive: `C:"/Program Files/keepfs.exe"`.
    """

    def quoted(word: str, bare: int) -> str:
        if re.fullmatch(r"[\w%+=:./-]+", word, re.ASCII):
            return word
        mark = "'" if re.search(r"[$`]", word) and "'" not in word else '"'  # cmd has no way to suit the others here
        return f"{word[:bare]}{mark}{word[bare:]}{mark}"

    return " ".join(quoted(word, 0 if at else 2 if word[1:2] == ":" else 1) for at, word in enumerate(words))


def split(command: object) -> Words:
    """The words of one plain command. Empty for a line that joins several, which is the user's own."""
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
    return [split(command[piece.start() : piece.end()]) for piece in _PIECE.finditer(masked)]


def launcher_of(words: Words, subcommand: str) -> Words:
    """The words before keepfs's arguments, if the command runs this subcommand of keepfs. Otherwise empty."""
    for at, word in enumerate(words, 1):
        if _names_keepfs(word) and operands(words[at:])[:1] == (subcommand,):
            return words[:at]
    return ()


def operands(words: Words) -> Words:
    """The words that are neither options nor the values of --root and --agent."""
    pairs = zip(("", *words), words, strict=False)
    return tuple(word for before, word in pairs if not word.startswith("-") and before not in _GLOBAL_OPTIONS)


def without_variables(words: Words) -> Words:
    """The words without the `NAME=value` assignments that a shell accepts before a command."""
    return tuple(dropwhile(_ASSIGNMENT.match, words))


def program_of(words: Words) -> str:
    """The program that a command starts, looking past assignments and `env`."""
    words = without_variables(words)
    inner = without_variables(words[1:]) if words[:1] == ("env",) else ()
    if inner and not inner[0].startswith("-"):
        return inner[0]
    return words[0] if words else ""


def relaunched(command: str, old: Words, new: Words) -> str:
    """The command line with the launcher `old` replaced by `new`.

    Its variables and arguments are kept character for character, since quoting them anew would stop a shell from
    expanding them.
    """
    sets_variables = without_variables(new) != new
    kept = 0 if sets_variables else len(old) - len(without_variables(old))  # how many leading assignments stay
    if old[kept:] == new and not (os.name == "nt" and command.startswith('"')):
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
            "command. That is how --remove recognises it."
        )
    program = os.path.expanduser(words[0])
    cautions = []
    if os.path.dirname(program) and not os.path.isabs(program):
        program = _slashed(os.path.abspath(program))
        cautions.append(f"Hosts run commands in other folders too, so the files name the full path, {program}.")
    if not shutil.which(program):
        cautions.append(f"{program} was not found on this machine, so nothing will run here until it is.")
    return Launcher(words=(program, *words[1:]), caution=" ".join(cautions) or None)


def _names_keepfs(word: str) -> bool:
    return bool(re.search(r"(?:^|[/\\])keepfs(?:[-_.][\w.-]*)?$", word, re.IGNORECASE))


def _starts_anywhere(words: Words) -> bool:
    """Whether the launcher works without this shell's PYTHONPATH."""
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
    for folder in folders:
        for name in names:
            if found := shutil.which(os.path.join(folder, name)):
                return found
    return None


def _is_activated(folder: str) -> bool:
    """Whether a folder on PATH belongs to a virtual environment, or to a conda environment other than base."""
    prefix = os.path.dirname(os.path.normpath(folder))
    is_conda = prefix == os.environ.get("CONDA_PREFIX") and os.environ.get("CONDA_DEFAULT_ENV") != "base"
    return is_conda or os.path.isfile(os.path.join(prefix, "pyvenv.cfg"))


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")
