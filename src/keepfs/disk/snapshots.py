"""`ControlPlane.snapshots`, and the reports of `fsck`."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from keepfs.errors import InvalidInputError
from keepfs.model.value import Value

if TYPE_CHECKING:
    from keepfs.disk.control import ControlPlane, DiskInfo

LONG_SECONDS = 3600
"""For a request whose work grows with the disk."""


class Snapshot(Value):
    name: str
    created_at: datetime
    used_bytes: int
    """What the disk held. A snapshot does not count against the grant."""


class DamagedFile(Value):
    path: str
    live: bool
    """Whether it is damaged on the disk as it is now, and not only in snapshots."""
    snapshots: tuple[str, ...]


class FsckReport(Value):
    agent_id: str
    ok: bool
    chunks: int
    bad_chunks: int
    bad_objects: tuple[str, ...]
    """Those of the chunk store that hold them, which a backup may have whole."""
    damaged: tuple[DamagedFile, ...]
    problems: tuple[str, ...]
    """With the tree or the usage."""
    repaired: bool
    """Whether bad chunks were then forgotten, or the usage corrected."""


class Snapshots:
    def __init__(self, control: ControlPlane) -> None:
        self._control = control

    def create(self, agent_id: str, name: str | None = None) -> Snapshot:
        """Of what the server has, which is all that was fsynced. Without a name it is named by the time."""
        return _snapshot(self._request("POST", agent_id, "snapshots", {"name": name}))

    def list(self, agent_id: str) -> tuple[Snapshot, ...]:
        """Oldest first."""
        return tuple(map(_snapshot, self._request("GET", agent_id, "snapshots")["snapshots"]))

    def delete(self, agent_id: str, name: str) -> None:
        self._request("DELETE", agent_id, _route(name))

    def restore(self, agent_id: str, name: str, *, force: bool = False) -> DiskInfo:
        """Every snapshot stays. ConflictError while a writer has the disk, unless `force` cuts it off."""
        return self._disk(agent_id, f"{_route(name)}/restore", {"force": force})

    def fork(self, agent_id: str, new_agent_id: str, *, snapshot: str | None = None, grant_bytes: int = 0) -> DiskInfo:
        """A disk of the same owner that starts as this one is, or was. The grant is the same unless given."""
        return self._disk(
            agent_id, "fork", {"entity_id": new_agent_id, "snapshot": snapshot, "grant_bytes": grant_bytes}
        )

    def _disk(self, agent_id: str, route: str, body: object) -> DiskInfo:
        from keepfs.disk.control import disk_info

        return disk_info(self._request("POST", agent_id, route, body))

    def _request(self, method: str, agent_id: str, route: str, body: object = None) -> Any:
        from keepfs.disk.control import disk_path

        return self._control.request(method, f"{disk_path(agent_id)}/{route}", body, timeout=LONG_SECONDS)


def fsck_report(reply: dict[str, Any]) -> FsckReport:
    damaged = (DamagedFile(path=f["path"], live=f["live"], snapshots=tuple(f["snapshots"])) for f in reply["damaged"])
    fields = {name: reply[name] for name in FsckReport.__annotations__}
    lists = {name: tuple(reply[name]) for name in ("bad_objects", "problems")}
    return FsckReport(**fields).replace(damaged=tuple(damaged), **lists)


def _route(name: str) -> str:
    if not name.strip(".") or "/" in name:  # either would lead to another route
        raise InvalidInputError(f"{name[:60]!r} is not a snapshot's name. Use letters, digits and any of . _ - :")
    return f"snapshots/{quote(name, safe='', errors='replace')}"


def _snapshot(reply: dict[str, Any]) -> Snapshot:
    created_at = datetime.fromisoformat(reply["created_at"])
    return Snapshot(name=reply["name"], created_at=created_at, used_bytes=reply["used_bytes"])
