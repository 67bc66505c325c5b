"""The traces of a merge that failed: git's conflict markers, and the second copy of a file that sync keeps."""

import re

from keepfs.errors import InvalidInputError

COPY_MARK = r"\.conflict-[0-9a-f]{8}(?=\.\w+$)"
SETTLE_TWINS = "Remove the `id` line from the copy."


def is_conflict_copy(path: str) -> bool:
    return ".conflict-" in path and bool(re.search(COPY_MARK, path))


def original_of(path: str) -> str:
    """The path of the file that this is a conflict copy of. Any other path is returned as it is."""
    return re.sub(COPY_MARK, "", path)


def marker_line(text: str) -> int | None:
    """The number of the line at which a conflict starts, if the text has one."""
    start = f"\n{text}".find("\n<<<<<<< ")
    if start < 0 or ("\n=======" not in text[start:] and "\n>>>>>>> " not in text[start:]):
        return None
    return text.count("\n", 0, start) + 1


def check_merged(text: str) -> None:
    """A half-merged file states two things at once, so it is reported and not served."""
    if line := marker_line(text):
        raise InvalidInputError(f"Line {line} has a git conflict marker. Keep one side and remove the markers.")
