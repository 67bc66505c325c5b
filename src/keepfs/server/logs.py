"""The server's log, on stderr, and its audit log. Each has one JSON object a line.

To add fields to a line of the log, pass `extra={"fields": {...}}`.
"""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType

from prometheus_client import Counter

from keepfs.system.files import explained

request_fields: ContextVar[Mapping[str, str]] = ContextVar("request_fields", default=MappingProxyType({}))
"""The id and the caller's address of the current request. They are added to every line that it causes."""

TO_THE_LOG = "-"
"""As the audit log's path, this sends its records to the server's log."""
_log = logging.getLogger("keepfs.audit")


def rfc3339(seconds: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": rfc3339(record.created, "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip(),
            **request_fields.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def start_logs(level: str) -> None:
    """Sets up the log. Libraries log only warnings and errors: lower levels would show SQL and credentials."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("keepfs").setLevel(level.upper())


class Audit:
    """Records who did what. A record never holds a token, a key or a file's contents."""

    def __init__(self, path: str, failures: Counter | None = None) -> None:
        self._path = path
        self._failures = failures
        if path == TO_THE_LOG:
            _log.setLevel(logging.INFO)
        else:
            with explained("write the audit log", path):
                self._append(b"")

    def record(self, action: str, **fields: object) -> None:
        """Never raises, since the action has already happened. If the file fails, the record goes to the log."""
        known = {name: value for name, value in fields.items() if value is not None}
        time_now = rfc3339(time.time(), "milliseconds")
        record = {"keepfs": 1, "time": time_now, "action": action, **request_fields.get(), **known}
        if self._path == TO_THE_LOG:
            _log.info("audit", extra={"fields": {"audit": record}})
            return
        try:
            self._append(f"{json.dumps(record, default=str)}\n".encode())
        except OSError as error:
            if self._failures:
                self._failures.inc()
            _log.error("Cannot write %s: %s", self._path, error.strerror, extra={"fields": {"audit": record}})

    def _append(self, line: bytes) -> None:
        """Opens the file each time, so that it can be rotated by renaming it."""
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_DSYNC, 0o600), "ab") as file:
            file.write(line)
