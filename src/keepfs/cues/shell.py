"""Read a command line as a shell would, without running or expanding anything.

It follows POSIX shells and PowerShell far enough to say which programs run with which arguments. `shlex` cannot: it
knows neither substitutions nor here-documents, and refuses the unbalanced quotes that a line may well have.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from keepfs.model.value import Value

MOST_CHARS = 100_000
_MOST_COMMANDS = 200
_MOST_DEPTH = 6

_TOKEN = r"""(?xs)
    (?P<space>[^\S\n]+|{escape}\r?\n) | (?P<heredoc><<-?[ \t]*(?P<end>[\\'"]?[\w.-]+['"]?))
    | (?P<redirect>[\d&*]?>[>|]?&?|<+&?) | (?P<open>[$<]?\(|{tick}) | (?P<close>\))
    | (?P<stop>[;&|\n]|(?<=\s)[{{}}](?!\S))
    | @(?P<mark>['"])\r?\n(?P<block>.*?)\n(?P=mark)@ | \$?'(?P<single>[^']*)'? | (?P<double>")
    | {escape}(?P<escaped>.) | (?P<plain>[^\s;&|<>()'"`\\$]+|.)
"""
_IN_QUOTES = r"""(?s)(?P<double>")|(?P<open>\$\(|{tick})|{escape}(?P<escaped>["$`\\])|(?P<plain>[^"$`\\]+|.)"""
_POSIX, _POWERSHELL = {"escape": r"\\", "tick": "`"}, {"escape": "`", "tick": "(?!)"}

_KEYWORDS = {"if", "then", "else", "elif", "do", "done", "fi", "while", "until", "!", "{", "}", "esac"}
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "pwsh", "powershell", "cmd", "eval", "iex", "invoke-expression"}
# Programs that run the command after them, each with those of its options that take a value.
_WRAPPERS = {
    "sudo": "-u -g -h -p -C -D --user --group", "doas": "-u", "env": "-u -C --unset --chdir", "time": "-f -o",
    "nohup": "", "exec": "", "command": "", "nice": "-n", "stdbuf": "", "timeout": "-s -k", "watch": "-n",
    "xargs": "-n -I -P -L -d -a", "cross-env": "",
}  # fmt: skip
# These give it an environment, so a rule may well forbid the bare command and ask for one of them.
_RUNNERS = (
    "npx", "bunx", "pnpx", "uvx", "uv run", "poetry run", "pipenv run", "pdm run", "hatch run", "pipx run",
    "bundle exec", "npm exec", "pnpm exec", "pnpm dlx", "yarn dlx", "python -m", "py -m",
)  # fmt: skip
_RUNNER_VALUES = "--with --python --project --directory --package --group --extra --from -p"
# Options that may stand between a program and its subcommand.
_LEADING_VALUES = {
    "-C", "-c", "-f", "-n", "-F", "--git-dir", "--work-tree", "--prefix", "--dir", "--cwd", "--filter", "--context",
    "--namespace", "--profile", "--directory", "--project",
}  # fmt: skip
_WITH_SUBCOMMANDS = {"git", "make", "npm", "pnpm", "yarn", "docker", "kubectl", "helm", "aws", "uv", "cargo", "go"}
_ALIASES = {"remove-item": "rm", "del": "rm", "move-item": "mv", "copy-item": "cp", "set-location": "cd", "pushd": "cd"}
_LOOKING = {
    "cat", "head", "tail", "less", "grep", "egrep", "rg", "ag", "sed", "awk", "ls", "tree", "find", "fd", "wc", "sort",
    "uniq", "cut", "tr", "nl", "diff", "echo", "printf", "tee", "jq", "pwd", "cd", "which", "type", "test", "[", "[[",
    "true", "sleep", "export", "source", ".", "set", "stat", "file", "get-content", "get-childitem", "select-string",
    "select-object", "write-host", "write-output", "keepfs", "git log", "git show", "git diff", "git grep",
    "git status", "git blame", "gh issue", "gh run", "docker logs", "kubectl logs",
}  # fmt: skip


class Command(Value):
    """One program that a command line runs."""

    program: str
    """Its name in lower case, without a folder, a version or `.exe`."""
    operands: tuple[str, ...] = ()
    """The arguments that are not options, in order. The value in `--name=value` is one."""
    options: frozenset[str] = frozenset()
    """In lower case if long. `-rf` gives `-r` and `-f` too."""
    variables: frozenset[str] = frozenset()
    """Each `NAME=value` that the line sets for it."""
    written: tuple[str, ...] = ()
    """The files that it plainly changes."""
    folder: str = ""
    """Where the line has gone with `cd` by then."""
    wraps: bool = False
    """Whether it only runs the next command, as `sudo` and `npx` do."""
    has_runner: bool = False
    """Whether something like `uv run` or `npx` starts it."""

    @property
    def name(self) -> str:
        """The program and its subcommand or script, which stay the same while a person tries other options."""
        words = [word for word in self.operands[:2] if word != "run"] if self.program in _WITH_SUBCOMMANDS else []
        is_interpreter = self.program in ("python", "node", "ruby", "php", "bun", "mix", *_SHELLS)
        words = [basename(word) for word in self.operands if word != "run"] if is_interpreter else words
        return " ".join([self.program, *words[:1]])

    @property
    def only_looks(self) -> bool:
        """Whether it shows what is there, so that an error in its output is most likely not its own."""
        return not _LOOKING.isdisjoint((self.program, " ".join((self.program, *self.operands[:1]))))


def basename(path: str) -> str:
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def program_of(word: str) -> str:
    name = re.sub(r"\.(?:exe|cmd|bat)$|(?:(?<=^python)|(?<=^pip))[\d.]+$", "", basename(word).lower())
    return _ALIASES.get(name, name)


def parse(line: str, *, powershell: bool | None = None, depth: int = 0) -> list[Command]:
    """The commands of a line, in the order in which they start. If not told, it judges the shell by the line's look."""
    line = line[:MOST_CHARS]
    if powershell is None:
        powershell = bool(re.search(r"(?:^|[;|&]\s*)(?:\$env:|[A-Z][a-z]+-[A-Z]\w+|\.\\\w|& )|\b[A-Z]:\\\w", line))
    commands: list[Command] = []
    exported: set[str] = set()
    folder = ""
    for words, targets, script in _Lexer(line, _POWERSHELL if powershell else _POSIX).simple_commands():
        if words and words[0].lower().startswith("$env:"):
            exported.add("".join(words)[5:])
            continue
        for command in _unwrapped(words, frozenset(exported), script, depth):
            if command.program in ("export", "set"):
                exported.update(filter(_is_assignment, command.operands))
            elif command.program == "cd" and command.operands:
                step = command.operands[0].replace("\\", "/")
                folder = step if step.startswith("/") or not folder else f"{folder}/{step}"
            commands.append(command.replace(folder=command.folder or folder, written=(*command.written, *targets)))
        if len(commands) >= _MOST_COMMANDS:
            break
    return commands


def _is_assignment(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals) and name.isidentifier()


def _unwrapped(words: list[str], variables: frozenset[str], script: str, depth: int) -> Iterator[Command]:
    """The command in these words, and then each that it runs in turn."""
    has_runner = False
    for _ in range(_MOST_DEPTH):
        start = next((at for at, word in enumerate(words) if word not in _KEYWORDS and not _is_assignment(word)), None)
        if start is None or words[start] in ("for", "case"):
            return
        variables |= set(filter(_is_assignment, words[:start]))
        program, rest = program_of(words[start]), words[start + 1 :]
        command = from_words(program, rest).replace(variables=variables, has_runner=has_runner)
        runner = next((each for each in (program, " ".join([program, *rest[:1]])) if each in _RUNNERS), None)
        if runner:
            words, has_runner = _after_options(rest[runner.count(" ") :], _RUNNER_VALUES), True
        elif program in _WRAPPERS and not (program == "command" and command.options):
            words = _after_options(rest, _WRAPPERS[program])[program == "timeout" :]
        elif program == "find" and "-exec" in rest:
            words = rest[rest.index("-exec") + 1 :]
        elif program in _SHELLS and depth < _MOST_DEPTH and (script := _script(program, rest) or script):
            inner = parse(script, powershell=program in ("pwsh", "powershell", "cmd") or None, depth=depth + 1)
            yield from (each.replace(variables=each.variables | variables) for each in inner)
            return
        elif program in _SHELLS and rest:
            words = _after_options(rest, "")
        else:
            yield command
            return
        yield command.replace(wraps=bool(words))


def _script(shell: str, words: list[str]) -> str:
    if shell in ("eval", "iex", "invoke-expression"):
        return " ".join(words)
    given = (at for at, word in enumerate(words) if re.fullmatch(r"(?i)-[a-z]{0,3}c|-command|/c", word))
    return " ".join(words[next(given, len(words)) + 1 :])


def _after_options(words: list[str], with_values: str) -> list[str]:
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in with_values.split() else 1
    return words[at:]


def from_words(program: str, words: Sequence[str]) -> Command:
    """A command with these arguments, taken as they are."""
    operands: list[str] = []
    options: set[str] = set()
    values: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--" or not re.match(r"--?[A-Za-z\d]", word):
            operands.append(word)
            continue
        name, _, value = word.partition("=")
        if not value and not operands and name in _LEADING_VALUES and program in _WITH_SUBCOMMANDS:
            value = next(rest, "")
        (operands if operands else values).extend([value] if value else [])
        if name[1] != "-" and len(name) <= 5 and not (name.istitle() and len(name) > 4):
            options.update(f"-{letter}" for letter in name[1:])
        else:
            options.add(f"--{name.lstrip('-').lower()}")
    is_in_place = program in ("sed", "perl") and not options.isdisjoint(("-i", "--in-place"))
    changes_all = is_in_place or program in ("rm", "mv", "tee", "truncate", "set-content", "add-content", "out-file")
    written = operands if changes_all else operands[-1:] if program == "cp" else []
    return Command(program=program, operands=(*operands, *values), options=frozenset(options), written=tuple(written))


class _Lexer:
    def __init__(self, line: str, dialect: dict[str, str]) -> None:
        self._line = line
        self._at = 0
        self._token = re.compile(_TOKEN.format_map(dialect))
        self._dialect = dialect
        self._found: list[tuple[list[str], list[str], list[str]]] = []

    def simple_commands(self) -> list[tuple[list[str], list[str], str]]:
        """The words of each, the files that it is redirected to, and its here-document."""
        while self._at < len(self._line) and len(self._found) < _MOST_COMMANDS:
            self._read("", 0)
        return [(words, targets, "".join(script)) for words, targets, script in self._found if words]

    def _read(self, opener: str, depth: int) -> None:
        """Read commands up to what closes `opener`."""
        words: list[str] = []
        targets: list[str] = []
        script: list[str] = []
        waiting: list[tuple[str, list[str]]] = []
        word: list[str] | None = None
        goes_to = words
        while True:
            token = self._token.match(self._line, self._at) if len(self._found) < _MOST_COMMANDS else None
            kind, text = (token.lastgroup, token[0]) if token else ("close", "")
            self._at += len(text)
            if text == opener == "`":
                kind = "close"
            if word is None and text.startswith("#"):
                self._at = self._line_end()
            elif kind == "open":
                if depth < _MOST_DEPTH:
                    self._read(text, depth + 1)
                word = word if text == "(" else [*(word or ()), "$_"]
            elif token and kind in ("single", "block", "escaped", "plain", "double"):
                word = word or []
                word.append(self._quoted(depth) if kind == "double" else token[kind])
            else:
                if word is not None:
                    goes_to.append("".join(word))
                    word, goes_to = None, words
                if kind == "redirect":
                    goes_to = targets if ">" in text and not text.endswith("&") else []
                elif token and kind == "heredoc":
                    waiting.append((token["end"].strip("\\'\""), script))
                elif kind in ("stop", "close"):
                    self._found += [(words, targets, script)] if words else []
                    words, targets, script = [], [], []
                    goes_to = words
                    self._here_documents(waiting if text == "\n" else [])
                    if kind == "close":
                        return

    def _quoted(self, depth: int) -> str:
        pieces = []
        pattern = re.compile(_IN_QUOTES.format_map(self._dialect))
        while token := pattern.match(self._line, self._at):
            self._at = token.end()
            if token.lastgroup == "double":
                break
            if token.lastgroup == "open" and depth < _MOST_DEPTH:
                self._read(token[0], depth + 1)
            pieces.append("$_" if token.lastgroup == "open" else token[token.lastgroup or 0])
        return "".join(pieces)

    def _here_documents(self, waiting: list[tuple[str, list[str]]]) -> None:
        """Read each up to its end word, into its list of lines."""
        while waiting and self._at < len(self._line):
            end, lines = waiting[0]
            line = self._line[self._at : self._line_end() + 1]
            self._at += len(line)
            if line.strip() == end:
                del waiting[0]
            else:
                lines.append(line)

    def _line_end(self) -> int:
        end = self._line.find("\n", self._at)
        return len(self._line) if end < 0 else end
