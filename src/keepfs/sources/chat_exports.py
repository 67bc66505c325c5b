"""ChatGPT's and Claude's exports as they arrive: a zip, or the folder that it unpacks to, with markup in the text."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from keepfs.errors import InvalidInputError

_CONVERSATIONS = re.compile(r"(?i)conversations(?:-\d+)?\.json")
_INNER_ZIP = re.compile(r"(?i)conversations.*\.zip")  # what OpenAI's privacy portal packs them in
_MOST_BYTES = 8 * 1024**3
_SMALL_BYTES, _MOST_RATIO = 64 * 1024**2, 100
_TAG = re.compile("( ?)\ue200([^\ue200\ue201]*)\ue201")
_LEFT_OVER = re.compile(r"[\ue203-\ue206]| ?【\d+(?::\d+)?†[^【】\n]{0,200}】")


def files_in(folder: str) -> list[str]:
    """The files of conversations in an unpacked export."""
    paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder)) if _CONVERSATIONS.fullmatch(name))
    return [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]


def is_zip(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PK\x03\x04"


def parts_of(path: str) -> Iterator[tuple[str, str]]:
    """Each file of conversations at `path`, and its name for messages. One from a zip lasts until the next."""
    if os.path.isdir(path):
        parts: Iterator[tuple[str, str]] = ((file, file) for file in files_in(path))
    else:
        parts = _unpacked(path, path, is_inner=False) if is_zip(path) else iter([(path, path)])
    is_empty = True
    for part in parts:
        is_empty = False
        yield part
    if is_empty:
        raise InvalidInputError(
            f"{path} has no conversations.json, so it is no export of ChatGPT or Claude. "
            "Name the file or folder to import, after unpacking it if it is in a zip."
        )


def _unpacked(path: str, shown: str, *, is_inner: bool) -> Iterator[tuple[str, str]]:
    import lzma
    import shutil
    import tempfile
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(prefix="keepfs-") as folder:
            room = min(_MOST_BYTES, max(_SMALL_BYTES, _MOST_RATIO * os.path.getsize(path)))
            for member in sorted(archive.infolist(), key=lambda member: member.filename):
                name = member.filename.rpartition("/")[2]
                is_zipped = not is_inner and _INNER_ZIP.fullmatch(name)
                if not (is_zipped or _CONVERSATIONS.fullmatch(name)):
                    continue
                if (room := room - member.file_size) < 0:
                    raise InvalidInputError(
                        f"{shown} unpacks to over {_MOST_BYTES >> 30} GiB, or over {_MOST_RATIO} times its size. "
                        "If you trust it, unpack it and import the folder."
                    )
                copy, label = os.path.join(folder, "part.json"), f"{shown}/{member.filename}"
                with archive.open(member) as source, open(copy, "wb") as target:
                    shutil.copyfileobj(source, target)
                yield from _unpacked(copy, label, is_inner=True) if is_zipped else [(copy, label)]
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError):
        raise InvalidInputError(
            f"{shown} is damaged, cut short or encrypted. Download it again, or unpack it and import the folder."
        ) from None


def without_markup(text: str) -> str:
    """The text as ChatGPT showed it. Between private-use characters it has names, links, citations and widgets."""
    return text if text.isascii() else _LEFT_OVER.sub("", _TAG.sub(_shown, text))


def _shown(tag: re.Match[str]) -> str:
    kind, *parts = tag[2].split("\ue202")
    shown: object = None
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if kind.endswith("entity"):
            shown = json.loads(parts[0])[1]
        elif kind in ("url", "video"):
            shown = f"{parts[0]} ({parts[1]})" if parts[-1].startswith("http") and parts[1:] else parts[0]
        elif kind == "genui":  # a formula is its widget's content
            shown = json.loads(parts[0]).popitem()[1]["content"]
    return tag[1] + shown if isinstance(shown, str) else ""
