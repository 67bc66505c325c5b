"""Anthropic's memory tool. Each file that Claude keeps under `/memories` is a named note."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError
from keepfs.extras import needs_framework
from keepfs.frameworks._shelf import Labels, Note, Shelf, home
from keepfs.memory.facade import Memory
from keepfs.model import limits
from keepfs.model.users import NOT_GIVEN

with needs_framework("anthropic"):
    from anthropic.lib.tools import BetaFunctionToolResultType, ToolError
    from anthropic.tools.memory import BetaAbstractMemoryTool, BetaAsyncAbstractMemoryTool
    from anthropic.types import beta
    from anyio.to_thread import run_sync

__all__ = ["AsyncKeepfsMemoryTool", "KeepfsMemoryTool"]

_ROOT = "memories"
_LISTED_LEVELS = 2
_SNIPPET_MARGIN = 2
_MOST_NAMED_LINES = 20
_COMMANDS = ("view", "create", "str_replace", "insert", "delete", "rename")


class KeepfsMemoryTool(BetaAbstractMemoryTool):
    """A tool for `client.beta.messages.tool_runner(tools=[...])`. Every failure is a `ToolError`, which Claude reads.

    `/memories` is kept in `namespace`, or with `user` in `users/<user>/anthropic`, or else in `stores/anthropic`.
    """

    def __init__(
        self,
        memory: Memory,
        *,
        namespace: str | None = None,
        user: str = NOT_GIVEN,
        cache_control: beta.BetaCacheControlEphemeralParam | None = None,
    ) -> None:
        super().__init__(cache_control=cache_control)
        self.namespace = home(memory, "anthropic", namespace, user)
        self._memory = memory
        self._directory = _Directory(Shelf(memory, self.namespace))

    def call(self, input: object) -> BetaFunctionToolResultType:
        return super().call(_with_known_command(input))

    def view(self, command: beta.BetaMemoryTool20250818ViewCommand) -> str:
        return _reply(self._directory.view, command.path, command.view_range)

    def create(self, command: beta.BetaMemoryTool20250818CreateCommand) -> str:
        return self._change(self._directory.create, command.path, command.file_text)

    def str_replace(self, command: beta.BetaMemoryTool20250818StrReplaceCommand) -> str:
        return self._change(self._directory.str_replace, command.path, command.old_str, command.new_str)

    def insert(self, command: beta.BetaMemoryTool20250818InsertCommand) -> str:
        return self._change(self._directory.insert, command.path, command.insert_line, command.insert_text)

    def delete(self, command: beta.BetaMemoryTool20250818DeleteCommand) -> str:
        return self._change(self._directory.delete, command.path)

    def rename(self, command: beta.BetaMemoryTool20250818RenameCommand) -> str:
        return self._change(self._directory.rename, command.old_path, command.new_path)

    def clear_all_memory(self) -> str:
        return self._change(self._directory.clear)

    def _change(self, command: Callable[..., str], *arguments: Any) -> str:
        def alone() -> str:
            with self._memory.exclusively():  # an edit is a read and then a write
                return command(*arguments)

        return _reply(alone)


class AsyncKeepfsMemoryTool(BetaAsyncAbstractMemoryTool):
    """`KeepfsMemoryTool` for `AsyncAnthropic`. Each command runs in a worker thread."""

    def __init__(
        self,
        memory: Memory,
        *,
        namespace: str | None = None,
        user: str = NOT_GIVEN,
        cache_control: beta.BetaCacheControlEphemeralParam | None = None,
    ) -> None:
        super().__init__(cache_control=cache_control)
        self._tool = KeepfsMemoryTool(memory, namespace=namespace, user=user)
        self.namespace = self._tool.namespace

    async def call(self, input: object) -> BetaFunctionToolResultType:
        return await super().call(_with_known_command(input))

    async def view(self, command: beta.BetaMemoryTool20250818ViewCommand) -> str:
        return await run_sync(self._tool.view, command)

    async def create(self, command: beta.BetaMemoryTool20250818CreateCommand) -> str:
        return await run_sync(self._tool.create, command)

    async def str_replace(self, command: beta.BetaMemoryTool20250818StrReplaceCommand) -> str:
        return await run_sync(self._tool.str_replace, command)

    async def insert(self, command: beta.BetaMemoryTool20250818InsertCommand) -> str:
        return await run_sync(self._tool.insert, command)

    async def delete(self, command: beta.BetaMemoryTool20250818DeleteCommand) -> str:
        return await run_sync(self._tool.delete, command)

    async def rename(self, command: beta.BetaMemoryTool20250818RenameCommand) -> str:
        return await run_sync(self._tool.rename, command)

    async def clear_all_memory(self) -> str:
        return await run_sync(self._tool.clear_all_memory)


def _with_known_command(input: object) -> object:
    if not isinstance(input, dict) or input.get("command") not in _COMMANDS:
        raise ToolError(f"`command` must be one of: {', '.join(_COMMANDS)}.")
    return input


def _reply(command: Callable[..., str], *arguments: Any) -> str:
    try:
        return command(*arguments)
    except KeepfsError as error:
        raise ToolError(str(error)) from error


class _Directory:
    """The `/memories` directory, with the replies that Anthropic's documentation recommends.

    A folder exists while there is a file in it. Arguments come from a model, so each method checks their types.
    """

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def view(self, path: str, view_range: object) -> str:
        labels = _parse("path", path)
        if note := self._file(labels):
            lines = note.text.split("\n")
            first, last = _line_range(view_range, len(lines))
            return f"Here's the content of {path} with line numbers:\n{_numbered(lines, first, last)}"
        notes = self._shelf.under(labels)
        if labels and not notes:
            raise _missing(path)
        heading = f"Here're the files and directories up to 2 levels deep in {path}"
        return "\n".join([f"{heading}, excluding hidden items and node_modules:", *_listing(labels, notes)])

    def create(self, path: str, file_text: str) -> str:
        labels = _parse("path", path)
        self._check_free(labels, f"File {path} already exists")
        self._shelf.put(labels, _text("file_text", file_text))
        return f"File created successfully at: {path}"

    def str_replace(self, path: str, old_str: str, new_str: str | None) -> str:
        note = self._existing(path)
        old = _text("old_str", old_str)
        new = _text("new_str", new_str, default="")
        text = note.text
        if old not in text:
            raise InvalidInputError(f"No replacement was performed, old_str `{old}` did not appear verbatim in {path}.")
        lines = _lines_with(old, text)
        if text.count(old) > 1:
            raise InvalidInputError(
                f"No replacement was performed. Multiple occurrences of old_str `{old}` in lines: "
                f"{', '.join(map(str, lines))}. Please ensure it is unique"
            )
        self._shelf.put(note.path, text.replace(old, new), valid_until=note.entry.valid_until)
        edited = self._existing(path).text.split("\n")  # as stored, since the gate may redact personal data
        snippet = _numbered(edited, max(1, lines[0] - _SNIPPET_MARGIN), lines[0] + _SNIPPET_MARGIN)
        return (
            f"The memory file has been edited. Here is the snippet showing the change (with line numbers):\n{snippet}"
        )

    def insert(self, path: str, insert_line: object, insert_text: str) -> str:
        note = self._existing(path)
        lines = note.text.removesuffix("\n").split("\n") if note.text else []
        if type(insert_line) is not int or not 0 <= insert_line <= len(lines):
            raise InvalidInputError(
                f"Invalid `insert_line` parameter: {insert_line}. "
                f"It should be within the range of lines of the file: [0, {len(lines)}]"
            )
        lines.insert(insert_line, _text("insert_text", insert_text).removesuffix("\n"))
        self._shelf.put(note.path, "\n".join(lines) + "\n", valid_until=note.entry.valid_until)
        return f"The file {path} has been edited."

    def delete(self, path: str) -> str:
        self._shelf.remove(self._all_at(_parse("path", path), path))
        return f"Successfully deleted {path}"

    def rename(self, old_path: str, new_path: str) -> str:
        old = _parse("old_path", old_path)
        new = _parse("new_path", new_path)
        notes = self._all_at(old, old_path)
        self._check_free(new, f"The destination {new_path} already exists")
        if new[: len(old)] == old:
            raise InvalidInputError(f"{old_path} cannot be moved into itself. Choose a destination outside it.")
        try:
            for note in notes:
                self._shelf.put(new + note.path[len(old) :], note.text, valid_until=note.entry.valid_until)
        except KeepfsError:
            self._shelf.remove(self._shelf.under(new))
            raise
        self._shelf.remove(notes)
        return f"Successfully renamed {old_path} to {new_path}"

    def clear(self) -> str:
        self._shelf.remove(self._shelf.under(()))
        return "All memory cleared"

    def _file(self, labels: Labels) -> Note | None:
        return self._shelf.get(labels) if labels else None

    def _existing(self, path: str) -> Note:
        labels = _parse("path", path)
        if note := self._file(labels):
            return note
        if not labels or self._shelf.under(labels):
            raise InvalidInputError(f"The path {path} is a directory. Please provide the path of a file.")
        raise _missing(path)

    def _all_at(self, labels: Labels, path: str) -> list[Note]:
        """The file at a path, or every file in the folder there."""
        if not labels:
            raise InvalidInputError(f"/{_ROOT} itself cannot be deleted or renamed. Give a path inside it.")
        note = self._file(labels)
        notes = [note] if note else self._shelf.under(labels)
        if not notes:
            raise _missing(path)
        return notes

    def _check_free(self, labels: Labels, message: str) -> None:
        if not labels or self._file(labels) or self._shelf.under(labels):
            raise ConflictError(message)
        for depth in range(1, len(labels)):
            if self._file(labels[:depth]):
                raise ConflictError(f"{_shown(labels[:depth])} is a file, not a directory. Choose another path.")


def _parse(argument: str, path: object) -> Labels:
    """Check a path, and return its labels below `/memories`."""
    text = _text(argument, path)
    if len(text) > limits.FIELD_CHARS or any(char < " " for char in text):
        raise InvalidInputError(f"`{argument}` may have {limits.FIELD_CHARS} characters, and no control characters.")
    labels = tuple(label for label in text.split("/") if label not in ("", "."))
    if not text.startswith("/") or labels[:1] != (_ROOT,) or ".." in unquote(text).replace("\\", "/").split("/"):
        raise InvalidInputError(f"`{argument}` must be inside /{_ROOT}, with no `..`, such as /{_ROOT}/notes.md.")
    return labels[1:]


def _text(argument: str, value: object, default: str | None = None) -> str:
    text = default if value is None else value
    if not isinstance(text, str):
        raise InvalidInputError(f"`{argument}` is required, and must be a string.")
    return text


def _missing(path: str) -> NotFoundError:
    return NotFoundError(f"The path {path} does not exist. Please provide a valid path.")


def _shown(labels: Labels) -> str:
    return "/".join(["", _ROOT, *labels])


def _line_range(view_range: object, count: int) -> tuple[int, int]:
    match view_range:
        case None | []:
            return 1, count
        case [int(first), int(last)] if first <= count and (last == -1 or last >= max(first, 1)):
            return max(first, 1), count if last == -1 else last
    raise InvalidInputError(f"Invalid `view_range`. Give [first, last] within [1, {count}], or -1 for the last line.")


def _numbered(lines: list[str], first: int, last: int) -> str:
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines[first - 1 : last], first))


def _lines_with(needle: str, text: str) -> list[int]:
    lines: list[int] = []
    at = text.find(needle)
    while at >= 0 and len(lines) < _MOST_NAMED_LINES:
        lines.append(text.count("\n", 0, at) + 1)
        at = text.find(needle, at + 1)
    return lines


def _listing(folder: Labels, notes: list[Note]) -> list[str]:
    sizes = Counter({_shown(folder): 0})
    for note in notes:
        size = len(note.text.encode(errors="replace"))
        inner = note.path[len(folder) :]
        sizes[_shown(folder)] += size
        for depth, label in enumerate(inner[:_LISTED_LEVELS], 1):
            if label.startswith(".") or label == "node_modules":
                break
            path = _shown(folder + inner[:depth])
            is_folder = depth < len(inner)
            sizes[f"{path}/" if is_folder else path] += size
    return [f"{_size(size)}\t{path}" for path, size in sorted(sizes.items())]


def _size(count: int) -> str:
    for unit, scale in (("M", 1024**2), ("K", 1024)):
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + unit
    return f"{count}B"
