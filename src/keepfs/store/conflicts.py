"""Git's conflict markers. A half-merged file states two things at once, so it is reported and not served."""

from keepfs.errors import InvalidInputError


def marker_line(text: str) -> int | None:
    start = f"\n{text}".find("\n<<<<<<< ")
    if start < 0 or ("\n=======" not in text[start:] and "\n>>>>>>> " not in text[start:]):
        return None
    return text.count("\n", 0, start) + 1


def check_merged(text: str) -> None:
    if line := marker_line(text):
        raise InvalidInputError(f"Line {line} has a git conflict marker. Keep one side and remove the markers.")
