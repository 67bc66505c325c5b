"""What was empty before keepfs came: a file, a folder, a `"hooks": {}`.

Removal clears away what it leaves empty, and cannot tell from the files whether keepfs made it. So `generate` tries
the removal beforehand, and notes here what that would lose. In most projects there is nothing to note, and no file.
"""

from __future__ import annotations

import json
import re
from difflib import SequenceMatcher
from typing import Any

from keepfs.agents.wiring.project_files import File, OutsideError, ProjectFiles
from keepfs.errors import InvalidInputError
from keepfs.model.fields import check_version
from keepfs.model.record import FORMAT
from keepfs.store.files import sha256

PATH = ".keepfs/local/wiring.json"
_TOKEN = re.compile(r"\w+|\s+|.")


class Leftovers:
    def __init__(self, project: ProjectFiles) -> None:
        self._project = project
        try:
            self._file = project.open(PATH)
        except OutsideError:  # a store that is linked in from elsewhere keeps no notes on this project
            self._file = File(PATH, None, None, None)
        try:
            data = json.loads(self._file.text or "{}")
            version, self._files, folders = data.get("keepfs"), dict(data.get("files", {})), data.get("folders", ())
            self.folders: set[str] = set(map(str, folders))
        except (ValueError, TypeError, AttributeError):
            raise InvalidInputError("It is damaged. Delete it: it only lists what was empty.") from None
        check_version("It", version or FORMAT)

    def note(self, file: File, stripped: str) -> None:
        """`stripped` is what removal would leave of a file that had nothing of keepfs's in it."""
        self._files.pop(file.path, None)
        if file.before is None:
            self.folders |= {self._project.empty_folder_above(file) or ""} - {""}
        elif stripped != file.before or not stripped:
            self._files[file.path] = {"sha256": _digest(stripped), "patch": _patch(stripped, file.before)}

    def restore(self, file: File, stripped: str) -> str | None:
        """A file that the user has edited since is left as removal left it."""
        noted = self._files.get(file.path)
        try:
            if not noted or noted["sha256"] != _digest(stripped):
                return stripped or None
            for start, end, text in reversed(noted["patch"]):
                stripped = stripped[:start] + text + stripped[end:]
        except (ValueError, TypeError, KeyError):
            raise InvalidInputError(f"{PATH} is damaged. Delete it: it only lists what was empty.") from None
        return stripped

    def save(self, is_wired: bool) -> None:
        data = {"keepfs": FORMAT, "files": self._files, "folders": sorted(self.folders)}
        self._file.text = f"{json.dumps(data)}\n" if is_wired and (self._files or self.folders) else None


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass"))


def _patch(old: str, new: str) -> list[Any]:
    """Word by word, so that it holds brackets and key names, and never a value such as a token."""
    was, now = _TOKEN.findall(old), _TOKEN.findall(new)
    same = next((n for n, (a, b) in enumerate(zip(was, now, strict=False)) if a != b), 0)
    return [
        [len("".join(was[: same + a])), len("".join(was[: same + b])), "".join(now[same + c : same + d])]
        for change, a, b, c, d in SequenceMatcher(None, was[same:], now[same:]).get_opcodes()
        if change != "equal"
    ]
