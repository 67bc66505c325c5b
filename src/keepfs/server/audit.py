"""The audit log: who did what, one JSON object a line. It never holds a token, a key or a file's contents."""

from __future__ import annotations

import json
import logging
import os
import time

from prometheus_client import Counter

from keepfs.server.logs import request_fields, rfc3339
from keepfs.store.files import explained

TO_THE_LOG = "-"
_log = logging.getLogger("keepfs.audit")


class Audit:
    def __init__(self, path: str, failures: Counter) -> None:
        self._path = path
        self._failures = failures
        if path == TO_THE_LOG:
            _log.setLevel(logging.INFO)
        else:
            with explained("write the audit log", path):
                self._append(b"")

    def record(self, action: str, **fields: object) -> None:
        """Never raises: what it tells of has happened. A record that the file cannot take goes to the log."""
        known = {name: value for name, value in fields.items() if value is not None}
        time_now = rfc3339(time.time(), "milliseconds")
        record = {"keepfs": 1, "time": time_now, "action": action, **request_fields.get(), **known}
        if self._path == TO_THE_LOG:
            _log.info("audit", extra={"fields": {"audit": record}})
            return
        try:
            self._append(f"{json.dumps(record, default=str)}\n".encode())
        except OSError as error:
            self._failures.inc()
            _log.error("Cannot write %s: %s", self._path, error.strerror, extra={"fields": {"audit": record}})

    def _append(self, line: bytes) -> None:
        """Opened each time, so that the file can be rotated by renaming it."""
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            file.write(line)
