"""Owners as a mount shows them.

A disk follows its agent to machines where that agent has another uid. So the mounting user's ids and 0 trade places
on the disk: whoever mounts it owns what the last one made. For root nothing changes.
"""

from __future__ import annotations

import os


class Owners:
    """Maps stored ids to shown ids. Each mapping is its own inverse, so it also maps shown ids to stored ones."""

    def __init__(self) -> None:
        uid, gid = (os.geteuid(), os.getegid()) if hasattr(os, "geteuid") else (0, 0)
        self._uids = {0: uid, uid: 0}
        self._gids = {0: gid, gid: 0}

    def uid(self, uid: int) -> int:
        return self._uids.get(uid, uid)

    def gid(self, gid: int) -> int:
        return self._gids.get(gid, gid)
