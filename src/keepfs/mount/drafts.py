"""A file that is open for writing.

A shell ignores an error from close, so each write is checked, with what came before it, and journalled before it is
acknowledged. The text is stored on close, so that all of a `cp` or a long `echo` is one version.
"""

from __future__ import annotations

import codecs
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from keepfs.errors import InvalidInputError, KeepfsError, ProviderError, RefusedError, StorageError
from keepfs.gate.secrets import find_secrets
from keepfs.model import limits
from keepfs.mount.journal import Entry, Journal, LeftOver
from keepfs.system.files import as_text, encoding_of
from keepfs.tree.nodes import File, Sink, TooLargeError
from keepfs.tree.tree import Tree


class Draft:
    """The text that one writer has written to a file, until it is stored."""

    def __init__(self, tree: Tree, journal: Journal, path: str, file: File, data: bytes, *, append: bool) -> None:
        self._tree = tree
        self._journal = journal
        self.path = path
        self.file = file
        self.append = append or isinstance(file, Sink)
        """Whether the text is added to the file. If so, `data` is only the part that is not stored yet."""
        self.data = bytearray(data)
        self.failure: KeepfsError | None = None
        self.is_left_over = False
        """Whether storing failed for a temporary reason, so that the journal still has the text."""
        self.is_emptied = False
        """Whether the file was truncated to nothing, and not written to since."""
        self._entry: Entry | None = None
        self._passed = 0  # how many characters of the text have been checked
        self._lock = threading.RLock()

    @property
    def is_pending(self) -> bool:
        return self._entry is not None

    def write(self, data: bytes, offset: int) -> None:
        with self._all_or_nothing():
            acknowledged = len(self.data)
            offset = acknowledged if self.append else offset
            try:
                if offset + len(data) > limits.FILE_BYTES:
                    raise TooLargeError
                self._accept(put(self.data, data, offset), offset + len(data))
            except KeepfsError:
                if self.append and self.file.is_live:
                    with suppress(KeepfsError):
                        self._store_lines(self.data[:acknowledged], data)
                raise

    def truncate(self, size: int) -> None:
        with self._all_or_nothing():
            if size > limits.FILE_BYTES:
                raise TooLargeError
            if not size:
                self.data.clear()
                self.discard()
                self.is_emptied = True
            elif size != len(self.data) and not self.append:
                self._accept(resize(self.data, size), size)

    def store(self) -> bool:
        """Store the pending text. Returns False if there was none."""
        with self._all_or_nothing():
            if not (entry := self._entry):
                return False
            _text_so_far(self.data)  # a write in the middle may have left half a character
            self._hand_over(entry, self.data)
            if self.append:
                self.data.clear()
                self._passed = 0
            return True

    def discard(self) -> None:
        with self._lock:
            entry, self._entry, self._passed = self._entry, None, 0
            if entry:
                entry.drop()

    def _hand_over(self, entry: Entry, data: bytearray) -> None:
        self._entry = None
        try:
            _store(self._tree, entry, self.path, bytes(data), append=self.append, file=self.file)
        except KeepfsError as error:
            self.is_left_over = is_temporary(error, self.file)
            raise

    def _store_lines(self, acknowledged: bytearray, refused: bytes) -> None:
        """After a refused append, store the acknowledged whole lines, up to any line where a secret starts."""
        if not (entry := self._entry):
            return
        text = _text_so_far(acknowledged)
        before = ""
        with suppress(KeepfsError):
            before = self.file.peek()
        everything = before + as_text(bytes(acknowledged + refused))
        starts = [found.start - len(before) for found in find_secrets(everything) if found.end > len(before)]
        end = min(starts, default=len(text))
        lines = text[: text.rfind("\n", 0, max(end, 0)) + 1]
        if lines.strip():
            data = bytearray(lines.encode())
            entry.save(data, 0)
            self._hand_over(entry, data)
            self._tree.report(self.path, "The whole lines that were appended before the next refusal are stored.")

    def _accept(self, changed_from: int, changed_to: int) -> None:
        """Check the text after a change to this range of bytes, and journal it. Store it at once if it is complete."""
        self.is_emptied = False
        try:
            text = _text_so_far(self.data)
        except InvalidInputError:  # the write may end inside an old character, whose rest a later call will replace
            text = _text_so_far(self.data[:changed_to]) + self.data[changed_to:].decode(errors="ignore")
        passed = min(self._passed, len(_text_so_far(self.data[:changed_from])))
        self.file.check(text, append=self.append, passed=passed)
        self._passed = len(text)
        if not self._entry:
            revision = "" if self.append else self.file.revision()
            self._entry = self._journal.begin(self.path, append=self.append, revision=revision)
            changed_from = 0
        self._entry.save(self.data, changed_from)
        if self.file.is_complete(text):
            self.store()

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Take the lock. After one refusal, refuse all the rest of the file, since a writer may ignore the error."""
        with self._lock:
            if self.failure:
                raise self.failure
            try:
                yield
            except KeepfsError as error:
                self.failure = error
                self.data.clear()
                self.discard()
                raise


def _store(tree: Tree, entry: Entry, path: str, data: bytes, *, append: bool, file: File | None = None) -> None:
    """Write the text to its file, and drop its journal entry. The entry stays if a later try may succeed."""
    try:
        file = file or tree.file(path)
        remark = file.write(as_text(data), append=append)
    except KeepfsError as error:
        if is_temporary(error, file):
            entry.leave()
            tree.report(path, f"Not stored yet, and tried again before the next write and by the next mount. {error}")
        else:
            entry.drop()
        raise
    except BaseException:
        entry.leave()
        raise
    entry.drop()
    if remark:
        tree.report(path, remark)


def replay(tree: Tree, entry: Entry, left: LeftOver) -> None:
    """Store a write that was left in the journal. If the file has changed since, keep the text beside it instead."""
    try:
        file = tree.file(left.path)
        is_overtaken = not left.append and file.revision() != left.revision
    except KeepfsError:
        is_overtaken = False  # `_store` meets the same error, and handles it
    if not is_overtaken:
        _store(tree, entry, left.path, left.data, append=left.append)
        return
    try:
        place = file.rescue(as_text(left.data))
    except KeepfsError as error:
        entry.leave()
        tree.report(left.path, f"It has changed since an unfinished write, which stays in the journal. {error}")
        return
    entry.drop()
    if place:
        tree.report(left.path, f"It has changed since an unfinished write, whose text is now in {place}.")


def is_temporary(error: KeepfsError, file: File | None) -> bool:
    """Whether storing the same text may succeed later.

    A refusal by policy or quota counts for a remote file, since a service reports those only once it has the text.
    """
    if isinstance(error, RefusedError):
        return error.cause != "gate" and (file is None or isinstance(file, Sink))
    return isinstance(error, (ProviderError, StorageError))


def put(buffer: bytearray, data: bytes, offset: int) -> int:
    """Write into a buffer, filling any gap with zeros. Returns the first offset that changed."""
    start = min(offset, len(buffer))
    buffer += bytes(offset - start)
    buffer[offset : offset + len(data)] = data
    return start


def resize(buffer: bytearray, size: int) -> int:
    """Cut a buffer, or extend it with zeros. Returns the first offset that changed."""
    start = min(size, len(buffer))
    buffer[start:] = bytes(size - start)
    return start


def _text_so_far(data: bytearray) -> str:
    """Decode the bytes, leaving out a last character whose other bytes are still to come."""
    # Not webencodings' incremental decoder, which holds back a text of one or two bytes, so that it goes unchecked.
    decoder = codecs.getincrementaldecoder(encoding_of(bytes(data[:2])))()
    try:
        return decoder.decode(bytes(data)).removeprefix("\ufeff")
    except UnicodeError:
        raise InvalidInputError("It is not UTF-8 text, and memory holds nothing else. Nothing was stored.") from None
