"""The control plane's client: `ControlPlane` for the trusted host, and `enroll` for the sandbox."""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Self
from urllib.parse import quote, urlencode

from keepfs.disk.web import Endpoint
from keepfs.errors import InvalidInputError
from keepfs.model.value import Value

# `ControlPlane.snapshots`, and the reports of `fsck`.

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

        return disk_info(self._request("POST", agent_id, route, body))

    def _request(self, method: str, agent_id: str, route: str, body: object = None) -> Any:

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


# The control plane's client: `ControlPlane` for the trusted host, and `enroll` for the sandbox.


class DiskInfo(Value):
    agent_id: str
    owner_id: str
    handle: str
    """Never changes, and is never used again."""
    virtual_path: str
    quota_bytes: int
    used_bytes: int
    created_at: datetime
    holder: str | None
    """Who has it mounted for writing."""


class EnrollToken(Value):
    token: str
    expires_at: datetime

    def __repr__(self) -> str:
        return f"EnrollToken(expires_at={self.expires_at!r})"


class Usage(Value):
    owner_id: str
    used_bytes: int
    disk_bytes: int | None
    """The owner's budget."""


class ControlPlane:
    """Safe to share between threads.

    Raises NotFoundError, InvalidInputError, ConflictError, RefusedError (a wrong token, or a budget), and ProviderError
    (the server is out of reach, or failed).
    """

    def __init__(self, url: str, admin_token: str, *, ca_file: str | None = None, timeout: float = 60) -> None:
        self._endpoint = Endpoint(url, admin_token, ca_file=ca_file, timeout=timeout)
        self.url = self._endpoint.url
        self.snapshots = Snapshots(self)

    @classmethod
    def from_env(cls) -> Self:
        names = ("KEEPFS_CONTROL_PLANE", "KEEPFS_ADMIN_TOKEN")
        if missing := [name for name in names if not os.environ.get(name)]:
            raise InvalidInputError(f"Set {' and '.join(missing)}. For a local server, `keepfs dev up -d` prints both.")
        return cls(*(os.environ[name] for name in names))

    def allocate(self, agent_id: str, owner_id: str = "", grant_bytes: int = 0) -> DiskInfo:
        """The agent's disk, made now if it has none. One that exists is left as it is."""
        body = {"entity_type": "agent", "entity_id": agent_id, "owner_id": owner_id, "grant_bytes": grant_bytes}
        return disk_info(self.request("POST", "/v1/entities", body))

    def get(self, agent_id: str) -> DiskInfo:
        return disk_info(self.request("GET", disk_path(agent_id)))

    def disks(self, owner_id: str | None = None) -> Iterator[DiskInfo]:
        """By agent id."""
        query = {"owner_id": owner_id} if owner_id else {}
        while True:
            page = self.request("GET", f"/v1/entities?{urlencode(query, errors='replace')}")
            yield from map(disk_info, page["entities"])
            if not page["next"]:
                return
            query["after"] = page["next"]

    def resize(self, agent_id: str, grant_bytes: int) -> DiskInfo:
        """Below what it holds, nothing is lost: the disk only cannot grow."""
        return disk_info(self.request("PATCH", disk_path(agent_id), {"grant_bytes": grant_bytes}))

    def reassign(self, agent_id: str, owner_id: str) -> None:
        self.request("POST", f"{disk_path(agent_id)}/reassign", {"owner_id": owner_id})

    def revoke(self, agent_id: str) -> None:
        """Void the agent's certificates and unspent tokens, and cut its connections. Its files stay."""
        self.request("POST", f"/v1/agents/{_segment(agent_id)}/revoke")

    def delete(self, agent_id: str) -> None:
        """Revoke, and erase the files and snapshots for good. It is no error if there is no such disk."""
        self.request("DELETE", disk_path(agent_id))

    def fsck(self, agent_id: str, *, repair: bool = False) -> FsckReport:
        """Check every chunk, the tree and the usage. `repair` forgets bad chunks, so that they can be written again."""
        return fsck_report(
            self.request("POST", f"{disk_path(agent_id)}/fsck", {"repair": repair}, timeout=LONG_SECONDS)
        )

    def issue_token(self, agent_id: str, *, read_only: bool = False) -> EnrollToken:
        reply = self.request("POST", f"/v1/agents/{_segment(agent_id)}/enroll-token", {"read_only": read_only})
        return EnrollToken(token=reply["token"], expires_at=datetime.fromisoformat(reply["expires_at"]))

    def set_budget(self, owner_id: str, disk_bytes: int | None) -> None:
        """One cap on what all the owner's disks hold. None lifts it."""
        self.request("POST", f"/v1/entities/account/{_segment(owner_id)}/budget", {"disk_bytes": disk_bytes})

    def usage(self, owner_id: str) -> Usage:
        reply = self.request("GET", f"/v1/tenants/{_segment(owner_id)}/usage")
        return Usage(owner_id=reply["owner_id"], used_bytes=reply["used_bytes"], disk_bytes=reply["disk_bytes"])

    def request(self, method: str, path: str, body: object = None, *, timeout: float | None = None) -> Any:
        """Any route of the server's /openapi.json. Gives the reply's JSON."""
        return self._endpoint.request(method, path, body, timeout=timeout)


def enroll(control_plane_url: str, token: str, agent_id: str, csr_pem: str) -> dict[str, Any]:
    """Spend the token. Gives `certificate`, `authorities`, `servers`, `disk`, `read_only` and `expires_at`."""
    return dict(
        Endpoint(control_plane_url, token).request("POST", "/v1/enroll", {"agent_id": agent_id, "csr": csr_pem})
    )


def disk_path(agent_id: str) -> str:
    return f"/v1/entities/agent/{_segment(agent_id)}"


def disk_info(reply: dict[str, Any]) -> DiskInfo:
    fields = {name: reply[name] for name in DiskInfo.__annotations__}
    fields["created_at"] = datetime.fromisoformat(reply["created_at"])
    return DiskInfo(**fields)


def _segment(name: str) -> str:
    if not name.strip(".") or "/" in name:  # either would lead to another route
        raise InvalidInputError(f"{name[:60]!r} is not an id. Use letters, digits and any of . _ - : @ + = | ~")
    return quote(name, safe="", errors="replace")
