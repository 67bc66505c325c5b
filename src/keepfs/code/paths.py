"""Keep an anchor inside its project."""

from __future__ import annotations

import os
import posixpath
from contextlib import suppress

from keepfs.errors import InvalidInputError
from keepfs.system.mounts import keepfs_mounts, leads_into

# No anchor may point into these folders. The last two are their short names on Windows.
PRIVATE_FOLDERS = frozenset({".git", ".keepfs", "git~1", "keepfs~1"})


def project_path(file: str, root: str, here: str | None = None) -> str:
    """Return `file` relative to the project's root, or raise InvalidInputError if it is outside.

    A relative path names the nearest such file: from the folder `here`, or from one between that and the root. With no
    `here` it is read from the root, and from the current folder if only that reading finds a file.
    """
    file = file.replace("\\", "/")
    readings = [os.path.join(root, file)]
    with suppress(OSError):  # the current folder may be gone
        readings.append(os.path.abspath(file))
    mounts = keepfs_mounts()
    if leads_into(mounts, readings[0]):
        raise InvalidInputError(f"{file} is in a keepfs mount, which holds memories and no code. Give another file.")
    # `./` and `../` speak of one folder only.
    nearer = [
        os.path.join(folder, file) for folder in _below(root, here)[: 1 if file.startswith(("./", "../")) else None]
    ]
    nearest = next((path for path in nearer if not leads_into(mounts, path) and os.path.isfile(path)), None)
    existing, missing = [], []
    for path in [nearest] if nearest else readings:
        if leads_into(mounts, path):
            continue
        folder, name = os.path.split(path)
        with suppress(ValueError):  # another drive
            relative = os.path.relpath(os.path.join(os.path.realpath(folder), name), root).replace(os.sep, "/")
            if real := resolve_inside(root, relative):
                if os.path.exists(real):
                    existing.append(relative)
                else:
                    missing.append(relative)
    if existing:
        return existing[0]
    # A path that starts with "../" and leads to no file is accepted only if both readings are inside the project.
    if not missing or (len(missing) == 1 and file.startswith("../")):
        raise InvalidInputError(f"{file} is outside the project, or in .git or .keepfs. Give a file in {root}.")
    return missing[0]


def _below(root: str, here: str | None) -> list[str]:
    """The folder `here` and those above it, up to and without the root. Empty if it is outside the project."""
    top, folders = os.path.join(os.path.realpath(root), ""), []
    while here and here.startswith(top) and here != top:
        folders.append(here)
        here = os.path.dirname(here)
    return folders


def resolve_inside(root: str, file: str) -> str | None:
    """The real path of a project-relative file, which need not exist. None if anchors may not point there."""
    has_drive = file[1:2] == ":" or (os.name == "nt" and ":" in file)
    if has_drive or file.startswith("/") or "\\" in file or "\0" in file:
        return None
    if not _is_allowed(posixpath.normpath(file).split("/")):
        return None
    if leads_into(keepfs_mounts(), os.path.join(root, file)):
        return None
    try:
        top = os.path.realpath(root)
        real = os.path.realpath(os.path.join(top, file))
        # After a loop of links, `realpath` leaves the rest of the path unresolved.
        is_resolved = os.path.realpath(real) == real and not os.path.islink(real)
        return real if is_resolved and _is_allowed(os.path.relpath(real, top).split(os.sep)) else None
    except (OSError, ValueError):
        return None


def _is_allowed(steps: list[str]) -> bool:
    # Some file systems ignore case and trailing dots.
    is_private = any(step.lower().rstrip(". ") in PRIVATE_FOLDERS for step in steps)
    return steps[0] not in (".", "..") and not is_private
