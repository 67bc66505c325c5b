"""How each host records a session.

No host promises its format, so only what is known to be speech is taken. Every host also writes in the user's name.
Who really spoke is decided by a record's fields, and by its words only where it has no such field.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from keepfs.sources.speech import Speech, own_words
from keepfs.sources.transcript import Transcript, key_of
from keepfs.sources.units import as_list, as_map
from keepfs.text.messages import ASSISTANT, USER, text_of

Fields = dict[str, Any]

_EDITS = re.compile(r"(?i)(?:multi|notebook)?edit|write(?:_file)?|replace|create|apply_patch|str_replace_editor")


def host_of(record: Fields) -> str | None:
    """The host that writes records of this shape."""
    kind = record.get("type")
    if kind is None:
        if record.keys() & {"projectHash", "$rewindTo", "$set"}:
            return "gemini"
        return "cursor" if "role" in record and isinstance(record.get("message"), dict) else None
    if "payload" in record:
        return "codex" if kind in ("session_meta", "response_item", "event_msg", "turn_context") else None
    if "data" in record and str(kind).startswith(("session.", "user.", "assistant.", "tool.")):
        return "copilot"
    if kind in ("user", "gemini") and {"id", "content"} <= record.keys() and "message" not in record:
        return "gemini"
    is_message = kind in ("user", "assistant") and "message" in record
    return "claude" if is_message or record.keys() & {"sessionId", "leafUuid", "attachment"} else None


class Dialect:
    """Reads one host's records into a transcript."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self._calls: dict[str, tuple[str, Fields]] = {}

    def take(self, record: Fields) -> None:
        raise NotImplementedError

    def begin(self, session: object, folder: object) -> None:
        transcript = self.transcript
        transcript.session = transcript.session or _text(session)
        transcript.folder = transcript.folder or _text(folder).replace("\0", "")

    def call(self, id: object, tool: object, arguments: object) -> None:
        if _EDITS.fullmatch(str(tool)):
            self.transcript.edited()
            arguments = None
        elif str(tool).endswith("keepfs_remember"):
            self.transcript.saves.append(self.transcript.serial)
        self._calls[str(id)] = str(tool), _object(arguments)

    def called(self, id: object) -> tuple[str, Fields]:
        """The tool and the arguments of the call that a result belongs to."""
        return self._calls.pop(str(id), ("", {}))

    def answer(self, label: object, question: object, answer: str) -> None:
        """The question is kept too, since an answer means nothing alone."""
        if answer.strip():
            self.transcript.say(ASSISTANT, _text(question), label)
            self.transcript.say(USER, answer.strip(), f"{label} {question}", how="answer")


class Claude(Dialect):
    _NOT_SPEECH = ("isMeta", "isCompactSummary", "isApiErrorMessage")
    # Older versions have the user's reason only inside the tool's result.
    _REJECTION = re.compile(
        r"(?s)The user doesn't want to proceed with this tool use\.[^\n]{0,200}?(?:the user said|for the rejection):"
        r"(.*?)(?:\n\nNote: The user's next message.*)?"
    )

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._queued: list[Speech] = []

    def take(self, record: Fields) -> None:
        self.begin(record.get("sessionId"), record.get("cwd"))
        if record.get("isSidechain"):
            return
        message, attachment = as_map(record.get("message")), as_map(record.get("attachment"))
        content, label = message.get("content"), record.get("uuid") or record.get("id")
        parts = [part for part in as_list(content) if isinstance(part, dict)]
        match record.get("type"):
            case "assistant":
                if message.get("model") != "<synthetic>" and not any(map(record.get, self._NOT_SPEECH)):
                    self.transcript.say(ASSISTANT, text_of(content), label)
                for part in parts:
                    if part.get("type") == "tool_use":
                        self.call(part.get("id"), part.get("name"), part.get("input"))
            case "user":
                results = [part for part in parts if part.get("type") == "tool_result"]
                for result in results:
                    self._result(record, result)
                if not results and not record.get("toolUseResult"):
                    self._prompt(record, text_of(content), label, "prompt")
            case "attachment" if attachment.get("type") == "queued_command":
                self._prompt(attachment, text_of(attachment.get("prompt")), label, "queued")
            case "queue-operation":
                self._queue(record.get("operation"), text_of(record.get("content")))

    def _prompt(self, about: Fields, whole: str, label: object, how: str) -> None:
        text = whole
        if whole.lstrip().startswith("<command-"):
            name, arguments = _tagged("command-name", whole), _tagged("command-args", whole)
            text, how = arguments and f"{name} {arguments}", "command"
        is_persons = (
            as_map(about.get("origin")).get("kind", "human") == "human"
            and about.get("commandMode", "prompt") == "prompt"
            and about.get("promptSource") != "system"
        )
        # If this waited in the queue, it is only now known who sent it.
        words, former = own_words(text), []
        if is_persons and not any(map(about.get, self._NOT_SPEECH)):
            for said in [said for said in self._queued if said.text == words][-1:]:
                former.append(said.key)
                self._queued.remove(said)
                self.transcript.drop(said)
            self.transcript.say(USER, whole, label, text=text, how=how, former_keys=tuple(former))
        if not former:
            self._take_back(_tagged("bash-input", whole) or whole)

    def _take_back(self, whole: str) -> None:
        """Withdraw the queued messages that are whole lines of this text."""
        for said in [said for said in self._queued if f"\n{said.text}\n" in f"\n{whole}\n"]:
            self._queued.remove(said)
            self.transcript.withdraw(said)

    def _queue(self, operation: object, whole: str) -> None:
        """In older versions, the queue has the only record of what was typed while the agent worked."""
        if operation == "enqueue" and not re.match(r"<|/\S+\Z", own_words(whole)):  # a notice, or a bare command
            self._queued += filter(None, [self.transcript.say(USER, whole, None, how="queued")])
        elif operation == "popAll":  # the user took it back into the editor
            self._take_back(whole)
        del self._queued[:-50]

    def _result(self, record: Fields, result: Fields) -> None:
        tool, arguments = self.called(result.get("tool_use_id"))
        output, details = text_of(result.get("content")), as_map(record.get("toolUseResult"))
        label = record.get("uuid")
        # A tool that has run can print anything, a rejection's words included.
        has_run = as_map(record.get("permissionDecision")).get("decision") == "accept"
        rejection = result.get("is_error") and not has_run and self._REJECTION.fullmatch(output)
        if feedback := _text(record.get("userFeedback")) or (rejection and rejection[1]):
            self.transcript.say(USER, feedback, label, how="rejection")
        elif tool in ("AskUserQuestion", "") and "answers" in details and not details.get("afkTimeoutMs"):
            for question, answer in as_map(details["answers"]).items():
                notes = as_map(as_map(details.get("annotations")).get(question)).get("notes")
                self.answer(label, question, text_of([answer, notes]))
            self.transcript.say(USER, _text(details.get("response")), label, how="answer")
        elif tool in ("Bash", "PowerShell") and not (details.get("backgroundTaskId") or details.get("interrupted")):
            failed = bool(result.get("is_error"))
            if not failed or output.startswith("Exit code "):  # any other error is a command that was not run
                self.transcript.ran(arguments.get("command"), failed=failed, output=output)


class Codex(Dialect):
    """Speech is taken from events. The model's input has it too, but among the context that Codex injects."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._so_far = ""
        self._is_fork = False
        self._prompts: list[int] = []
        self._ended: set[str] = set()

    def take(self, record: Fields) -> None:
        body = as_map(record["payload"])
        if record["type"] == "session_meta":
            self._meta(body)
        elif record["type"] == "event_msg":
            self._event(as_map(body.get("item")) if body.get("type") == "item_completed" else body)
        elif body.get("type") in ("function_call", "custom_tool_call"):
            self.call(body.get("call_id"), body.get("name"), body.get("arguments"))
        elif body.get("type") == "function_call_output":
            self._result(body.get("call_id"), text_of(body.get("output")))

    def _meta(self, meta: Fields) -> None:
        if not self.transcript.session:
            self.transcript.is_subagents = bool(as_map(meta.get("source")).keys() & {"subagent", "internal"})
            self._is_fork = bool(meta.get("forked_from_id"))
        self.begin(meta.get("id"), meta.get("cwd"))
        if not self.transcript.serial:  # a fork starts with the records of its ancestors, the first of them last
            self._so_far = _text(meta.get("forked_from_id") or meta.get("id"))

    def _event(self, event: Fields) -> None:
        transcript = self.transcript
        match event.get("type"):
            case "user_message" | "UserMessage":
                self._prompts.append(transcript.serial)
                self._say(USER, event)
            case "agent_message" | "AgentMessage":
                self._say(ASSISTANT, event)
            case "thread_rolled_back" if isinstance(count := event.get("num_turns"), int) and count > 0:
                transcript.rewind(min(self._prompts[-count:], default=0))
                del self._prompts[-count:]
                if self._is_fork:  # the turns still stand in the session that they were copied from
                    transcript.withdrawn.clear()
            case "exec_command_end" | "CommandExecution" if event.get("source") != "user_shell":
                output = _text(event.get("aggregated_output") or event.get("stderr"))
                self._ran(event.get("call_id") or event.get("id"), event.get("command"), event.get("exit_code"), output)
            case "McpToolCall":
                self.call(None, event.get("tool"), None)
            case "patch_apply_end" | "FileChange":
                transcript.edited()

    def _say(self, speaker: str, event: Fields) -> None:
        """A fork's copies have new times and often no ids, so a turn is identified by the conversation up to it."""
        whole = text_of(event.get("content") or event.get("message"))
        by_time = (key_of(self.transcript.at, speaker, whole),) if self._so_far else ()
        if (said := self.transcript.say(speaker, whole, self._so_far or None, former_keys=by_time)) and self._so_far:
            self._so_far = said.key

    def _result(self, id: object, output: str) -> None:
        tool, arguments = self.called(id)
        if tool == "request_user_input":
            answers = as_map(_object(output).get("answers"))
            for question in map(as_map, as_list(arguments.get("questions"))):
                parts = as_list(as_map(answers.get(str(question.get("id")))).get("answers"))
                if not question.get("isSecret"):
                    answer = "\n".join(_text(part).removeprefix("user_note: ") for part in parts)
                    self.answer(id, question.get("question"), answer)
        elif tool in ("shell", "shell_command", "exec_command"):
            wrapped = _object(output)
            head, _, rest = output.partition("\nOutput:\n")
            stated = re.search(r"(?m)^(?:Exit code:|Process exited with code) (-?\d{1,9})$", head)
            status = as_map(wrapped.get("metadata")).get("exit_code", stated and int(stated[1]))
            self._ran(id, arguments.get("cmd") or arguments.get("command"), status, _text(wrapped.get("output", rest)))

    def _ran(self, id: object, command: object, status: object, output: str) -> None:
        """Some versions record a command both as an event and as a tool's result."""
        if isinstance(status, int) and str(id) not in self._ended:
            self._ended.add(str(id))
            if isinstance(command, list):
                is_script = len(command) > 2 and command[-2] in ("-c", "-lc", "-Command")
                command = command[-1] if is_script else " ".join(map(str, command))
            self.transcript.ran(command, failed=status != 0, output=output)


class Gemini(Dialect):
    """What compaction removes from the history was still said, so only a rewind takes anything back."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._before: dict[str, int] = {}
        """For each message's id, the serial number of the last event before it."""
        self._said: dict[str, Speech] = {}
        self._ended: set[str] = set()
        self._is_copying = False
        """Whether the history is being written again under new ids, as it is after a compaction."""

    def take(self, record: Fields) -> None:
        if "$rewindTo" in record:
            self.transcript.rewind(self._before.get(str(record["$rewindTo"]), 0))
        elif "type" in record:
            self._message(record)
        else:
            about = as_map(record.get("$set", record))
            self.begin(about.get("sessionId"), None)
            self.transcript.is_subagents = about.get("kind") == "subagent"
            for message in map(as_map, as_list(about.get("messages"))):
                if str(message.get("id")) not in self._before and not self.transcript.is_subagents:
                    self.transcript.at = _text(message.get("timestamp")) or None
                    self._message(message)

    def _message(self, message: Fields) -> None:
        id, content = str(message.get("id")), message.get("content")
        self._before.setdefault(id, self.transcript.serial)
        if message.get("type") == "user" and not any("functionResponse" in as_map(p) for p in as_list(content)):
            whole = text_of(message.get("displayContent") or content)
            self._is_copying = self._is_copying or "<state_snapshot>" in whole
            if not (self._is_copying and own_words(whole) in (said.text for said in self._said.values())):
                self._say(USER, whole, id)
        elif message.get("type") == "gemini" and not isinstance(content, list):  # a list is the host's own filler
            self._is_copying = False
            self._say(ASSISTANT, text_of(content), id)
            for call in map(as_map, as_list(message.get("toolCalls"))):
                if call.get("result") and str(call.get("id")) not in self._ended:
                    self._ended.add(str(call.get("id")))
                    self._result(call)

    def _say(self, speaker: str, whole: str, id: str) -> None:
        """A message is written again as it grows."""
        if earlier := self._said.get(id):
            if earlier.key == key_of(id, speaker, whole):
                return
            self.transcript.drop(earlier)
        if said := self.transcript.say(speaker, whole, id):
            self._said[id] = said

    def _result(self, call: Fields) -> None:
        tool, arguments = call.get("name"), as_map(call.get("args"))
        responses = [as_map(as_map(as_map(p).get("functionResponse")).get("response")) for p in as_list(call["result"])]
        output = text_of([response.get("output") for response in responses])
        self.call(None, tool, None)
        if tool == "ask_user":
            answers = as_map(_object(output).get("answers"))
            for at, question in enumerate(as_list(arguments.get("questions"))):
                self.answer(call.get("id"), as_map(question).get("question"), _text(answers.get(str(at))))
        elif tool == "run_shell_command" and "Output: " in output:
            failed = bool(re.search(r"(?m)^Exit Code: -?[1-9]", output))
            self.transcript.ran(arguments.get("command"), failed=failed, output=output.partition("Output: ")[2])


class Copilot(Dialect):
    def take(self, record: Fields) -> None:
        data, label = as_map(record["data"]), record.get("id")
        if record.get("agentId") or data.get("parentToolCallId"):  # a subagent's events are in the same file
            return
        match record["type"]:
            case "session.start":
                self.begin(data.get("sessionId"), as_map(data.get("context")).get("cwd"))
            case "user.message" if not data.get("isAutopilotContinuation"):
                if (data.get("source") or "user") == "user":
                    self.transcript.say(USER, text_of(data.get("content")), label)
            case "assistant.message":
                self.transcript.say(ASSISTANT, text_of(data.get("content")), label)
            case "tool.execution_start":
                self.call(data.get("toolCallId"), data.get("toolName"), data.get("arguments"))
            case "tool.execution_complete":
                tool, arguments = self.called(data.get("toolCallId"))
                output = _text(as_map(data.get("result")).get("content"))
                status = re.search(r"<[^<>\n]*with exit code (-?\d+)>\s*\Z", output[-200:])
                if tool in ("bash", "powershell") and status:
                    self.transcript.ran(arguments.get("command"), failed=status[1] != "0", output=output)
                elif tool == "ask_user" and (answer := re.fullmatch(r"(?s)User (?:selected|responded): (.*)", output)):
                    self.answer(label, arguments.get("question") or arguments.get("message"), answer[1])


class Cursor(Dialect):
    """Its records have no id and no time, so a turn is identified by the conversation up to it."""

    _so_far = ""

    def take(self, record: Fields) -> None:
        if record["role"] in ("user", "assistant"):
            speaker, whole = USER if record["role"] == "user" else ASSISTANT, text_of(record["message"].get("content"))
            text = speaker == USER and _tagged("user_query", whole)
            label = record.get("uuid") or record.get("id") or self.transcript.at or self._so_far
            if said := self.transcript.say(speaker, whole, label, text=text or None):
                self._so_far = said.key


DIALECTS = {"claude": Claude, "codex": Codex, "gemini": Gemini, "copilot": Copilot, "cursor": Cursor}


def _tagged(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _object(value: object) -> Fields:
    """An object, which may be given as JSON in a string."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return as_map(json.loads(value))
    return as_map(value)
