"""The sync routes as methods. Nothing that a server says is believed until it is checked."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from keepfs.errors import KeepfsError, ProviderError
from keepfs.model.value import Value
from keepfs.sync import protocol
from keepfs.sync.protocol import Remote
from keepfs.sync.results import Project
from keepfs.sync.transport import Transport

_HASH = re.compile(r"[0-9a-f]{64}")


class News(Value):
    """What has changed since a cursor."""

    project: Project
    cursor: str
    is_everything: bool
    """The server did not know the cursor, and has listed all that it has."""
    files: Mapping[str, Remote]
    """By key."""
    contents: dict[str, bytes]
    """By hash: those that came along."""


class Upload(NamedTuple):
    hash: str
    data: bytes
    onto: str | None
    """The hash of what the server has of it already: `data` is then only the rest."""


class Client:
    def __init__(self, url: str, key: str) -> None:
        self._transport = Transport(url, key)
        self.url = self._transport.url

    def project(self) -> Project:
        with self._understood():
            return self._project(self._transport.call("project", {})[0])

    def join(self) -> tuple[Project, str]:
        """Spend the invitation that this client was given, for a key."""
        with self._understood():
            reply = self._transport.call("join", {})[0]
            return self._project(reply), str(reply["key"])

    def news(self, cursor: str, on_page: Callable[[Sequence[Remote], Mapping[str, bytes]], None] | None = None) -> News:
        """`on_page` is given each page's files and the contents so far, while the server makes the next page."""
        files, contents, is_everything = dict[str, Remote](), dict[str, bytes](), not cursor
        with self._understood():
            reply, body = self._transport.call("changes", {"cursor": cursor})
            while True:
                if reply["more"] and reply["cursor"] == cursor:
                    raise ValueError(cursor)
                cursor = str(reply["cursor"])
                following = self._transport.begin("changes", {"cursor": cursor}) if reply["more"] else None
                if reply["reset"]:
                    files, is_everything = {}, True
                page = [*map(_remote, reply["files"])]
                files.update((remote.key, remote) for remote in page)
                contents.update((protocol.digest(data), data) for data in _cut(body, reply["lengths"]))
                if on_page:
                    on_page(page, contents)
                if not following:
                    break
                reply, body = following()
            project = self._project(reply)
        return News(project=project, cursor=cursor, is_everything=is_everything, files=files, contents=contents)

    def download(self, wanted: Mapping[str, bytes]) -> dict[str, bytes]:
        """`wanted` has, for each hash, what the content probably starts with. Only the rest is fetched."""
        found, waiting = {}, list(wanted.items())
        with self._understood():
            while waiting:
                asked = [(hash, len(start)) for hash, start in waiting[: protocol.BATCH_FILES]]
                reply, body = self._transport.call("download", {"contents": asked})
                if not (rests := _cut(body, reply["lengths"])):
                    raise ValueError(asked)
                answered, waiting = waiting[: len(rests)], waiting[len(rests) :]
                for (hash, start), rest in zip(answered, rests, strict=True):
                    if protocol.digest(start + rest) == hash:
                        found[hash] = start + rest
                    elif start:
                        waiting.append((hash, b""))
                    else:
                        raise ProviderError(f"{self.url} sent a file that fails its hash. Nothing was changed here.")
        return found

    def missing(self, hashes: Sequence[str]) -> set[str]:
        with self._understood():
            return set(self._transport.call("missing", {"hashes": hashes})[0]["missing"]) if hashes else set()

    def upload(self, uploads: Iterable[Upload]) -> None:
        batch, size = list[Upload](), 0
        for upload in uploads:
            batch.append(upload)
            if (size := size + len(upload.data)) > protocol.BATCH_BYTES:
                self._upload(batch)
                batch, size = [], 0
        if batch:
            self._upload(batch)

    def commit(self, cursor: str, files: Sequence[Remote], *, purge: bool) -> str | None:
        """Returns the new cursor, unless others have pushed since `cursor`. Raises ConflictError if that matters."""
        message = {
            "cursor": cursor,
            "purge": purge,
            "files": [(file.path, file.hash, file.modified) for file in files if file.hash],
            "deleted": [file.key for file in files if not file.hash],
        }
        with self._understood():
            following = self._transport.call("commit", message)[0]["cursor"]
            return None if following is None else str(following)

    def _upload(self, batch: list[Upload]) -> None:
        described = [(upload.hash, len(upload.data), upload.onto) for upload in batch]
        self._transport.call("upload", {"contents": described}, (upload.data for upload in batch))

    def _project(self, reply: dict[str, Any]) -> Project:
        fields = reply["project"]
        return Project(
            server=self.url,
            id=str(fields["id"]),
            name=str(fields["name"]),
            read_only=bool(fields["read_only"]),
            used_bytes=int(fields["used_bytes"]),
            quota_bytes=int(fields["quota_bytes"]),
        )

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except KeepfsError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise ProviderError(f"{self.url} gave a reply that keepfs cannot read. Check the address.") from None


def _remote(row: Sequence[Any]) -> Remote:
    """A live file is listed by its path, and a deleted one by its key."""
    name, hash, size, modified, past = row
    if not (type(name) is type(past) is str and type(size) is type(modified) is int and _HASH.fullmatch(hash or name)):
        raise ValueError(name)
    return (
        Remote(protocol.key_of(name), name, hash, size, max(modified, 0), past)
        if hash
        else Remote(name, None, None, 0, 0, past)
    )


def _cut(body: bytes, lengths: Sequence[int]) -> list[bytes]:
    pieces, at = [], 0
    for length in lengths:
        pieces.append(body[at : (at := at + length)])
    return pieces
