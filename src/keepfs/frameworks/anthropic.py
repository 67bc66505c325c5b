"""Anthropic's memory tool. Each file that Claude keeps under `/memories` is a named note."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from keepfs.errors import KeepfsError
from keepfs.frameworks._directory import Directory
from keepfs.frameworks._packages import needs
from keepfs.frameworks._places import home
from keepfs.frameworks._shelf import Shelf
from keepfs.memory.facade import Memory

with needs("anthropic"):
    from anthropic.lib.tools import BetaFunctionToolResultType, ToolError
    from anthropic.tools.memory import BetaAbstractMemoryTool, BetaAsyncAbstractMemoryTool
    from anthropic.types import beta
    from anyio.to_thread import run_sync

__all__ = ["AsyncKeepfsMemoryTool", "KeepfsMemoryTool"]

_COMMANDS = ("view", "create", "str_replace", "insert", "delete", "rename")
# An edit is a read and then a write, and an application often makes a tool for each request.
_ONE_AT_A_TIME = threading.Lock()


class KeepfsMemoryTool(BetaAbstractMemoryTool):
    """For `client.beta.messages.tool_runner(tools=[...])`. Every failure is a `ToolError`, which Claude reads.

    `/memories` is `stores/anthropic`, or `namespace`, or with `user` it is `users/<user>/anthropic`.
    """

    def __init__(
        self,
        memory: Memory,
        *,
        namespace: str | None = None,
        user: str | None = None,
        cache_control: beta.BetaCacheControlEphemeralParam | None = None,
    ) -> None:
        super().__init__(cache_control=cache_control)
        self.namespace = home(memory, "anthropic", namespace, user)
        self._directory = Directory(Shelf(memory, self.namespace))

    def call(self, input: object) -> BetaFunctionToolResultType:
        return super().call(_known(input))

    def view(self, command: beta.BetaMemoryTool20250818ViewCommand) -> str:
        return _reply(self._directory.view, command.path, command.view_range)

    def create(self, command: beta.BetaMemoryTool20250818CreateCommand) -> str:
        return _reply(self._directory.create, command.path, command.file_text)

    def str_replace(self, command: beta.BetaMemoryTool20250818StrReplaceCommand) -> str:
        return _reply(self._directory.str_replace, command.path, command.old_str, command.new_str)

    def insert(self, command: beta.BetaMemoryTool20250818InsertCommand) -> str:
        return _reply(self._directory.insert, command.path, command.insert_line, command.insert_text)

    def delete(self, command: beta.BetaMemoryTool20250818DeleteCommand) -> str:
        return _reply(self._directory.delete, command.path)

    def rename(self, command: beta.BetaMemoryTool20250818RenameCommand) -> str:
        return _reply(self._directory.rename, command.old_path, command.new_path)

    def clear_all_memory(self) -> str:
        return _reply(self._directory.clear)


class AsyncKeepfsMemoryTool(BetaAsyncAbstractMemoryTool):
    """`KeepfsMemoryTool` for `AsyncAnthropic`. Each command runs in a worker thread."""

    def __init__(
        self,
        memory: Memory,
        *,
        namespace: str | None = None,
        user: str | None = None,
        cache_control: beta.BetaCacheControlEphemeralParam | None = None,
    ) -> None:
        super().__init__(cache_control=cache_control)
        self._tool = KeepfsMemoryTool(memory, namespace=namespace, user=user)
        self.namespace = self._tool.namespace

    async def call(self, input: object) -> BetaFunctionToolResultType:
        return await super().call(_known(input))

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


def _known(input: object) -> object:
    if not isinstance(input, dict) or input.get("command") not in _COMMANDS:
        raise ToolError(f"`command` must be one of: {', '.join(_COMMANDS)}.")
    return input


def _reply(command: Callable[..., str], *arguments: Any) -> str:
    try:
        with _ONE_AT_A_TIME:
            return command(*arguments)
    except KeepfsError as error:
        raise ToolError(str(error)) from error
