"""The control plane's client: `ControlPlane` for the trusted host, and `enroll` for the sandbox."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Self
from urllib.parse import quote, urlencode

from keepfs.errors import InvalidInputError, NotFoundError, ProviderError
from keepfs.model.value import Value
from keepfs.net.keepfs import COMMON_ERRORS, ErrorsByStatus, Server, refused_by_policy

API_VERSION = "1"
API_VERSION_HEADER = "Orlop-API-Version"
UNDO_PREFIX = "before-restore-"

_REPLY_BYTES = 64 << 20
_LONG_SECONDS = 3600
"""The timeout of a request whose work grows with the disk."""
_ERRORS: ErrorsByStatus = {**COMMON_ERRORS, 404: NotFoundError, 413: InvalidInputError, 429: refused_by_policy}
_ID_RULE = "an id. Use letters, digits and any of . _ - : @ + = | ~"
_SNAPSHOT_NAME_RULE = "a snapshot's name. Use letters, digits and any of . _ - :"


class DiskInfo(Value):
    agent_id: str
    owner_id: str
    handle: str
    """The disk's own id. It never changes, and no later disk gets it."""
    virtual_path: str
    quota_bytes: int
    used_bytes: int
    created_at: datetime
    holder: str | None
    """Who has it mounted for writing."""
    flushed: bool | None = None
    """Only from `fork`. False if the original's writer did not flush, so that its latest changes may be missing."""


class EnrollToken(Value):
    token: str
    expires_at: datetime
    enrollment_id: str = ""
    """Give this to `revoke_enrollment` to cut off only the sandbox that got this token. It is no secret."""

    def __repr__(self) -> str:
        return f"EnrollToken(expires_at={self.expires_at!r})"


class Enrollment(Value):
    """A token that was spent, whose key still opens the disk."""

    enrollment_id: str
    read_only: bool
    snapshot: str | None
    """The snapshot that it may read, if it is read-only."""
    created_at: datetime
    expires_at: datetime
    """When it ends, unless its certificate is renewed."""


class Usage(Value):
    owner_id: str
    used_bytes: int
    disk_bytes: int | None
    """The owner's budget."""


class Snapshot(Value):
    name: str
    created_at: datetime
    used_bytes: int
    """The size of the disk when the snapshot was taken. A snapshot does not count against the grant."""
    flushed: bool | None = None
    """Only from `create`. False if the disk's writer did not flush, so that its latest changes may be missing."""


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
    """The objects in the chunk store that hold the bad chunks. A backup may have them whole."""
    damaged: tuple[DamagedFile, ...]
    problems: tuple[str, ...]
    """Faults in the directory tree or in the count of used bytes."""
    repaired: bool
    """Whether bad chunks were then forgotten, or the usage corrected."""


class ControlPlane:
    """Manages disks, their tokens and their owners' budgets. Safe to share between threads.

    Raises NotFoundError, InvalidInputError, ConflictError, RefusedError (a wrong token, or a budget), and ProviderError
    (the server is out of reach, or failed).
    """

    def __init__(self, url: str, admin_token: str, *, ca_file: str | None = None, timeout: float = 60) -> None:
        self._server = Server(
            url, admin_token, kind="token", reply_bytes=_REPLY_BYTES, ca_file=ca_file, timeout=timeout
        )
        self.url = self._server.url
        self.snapshots = Snapshots(self)

    @classmethod
    def from_env(cls) -> Self:
        names = ("KEEPFS_CONTROL_PLANE", "KEEPFS_ADMIN_TOKEN")
        if missing := [name for name in names if not os.environ.get(name)]:
            raise InvalidInputError(f"Set {' and '.join(missing)}. For a local server, `keepfs dev up -d` prints both.")
        return cls(*(os.environ[name] for name in names))

    def allocate(self, agent_id: str, owner_id: str = "", grant_bytes: int = 0) -> DiskInfo:
        """Return the agent's disk, and make it first if there is none. An existing disk is left as it is."""
        body = {"entity_type": "agent", "entity_id": agent_id, "owner_id": owner_id, "grant_bytes": grant_bytes}
        return _disk_info(self.request("POST", "/v1/entities", body))

    def get(self, agent_id: str) -> DiskInfo:
        return _disk_info(self.request("GET", _disk_path(agent_id)))

    def disks(self, owner_id: str | None = None) -> Iterator[DiskInfo]:
        """Every disk, or one owner's, in order of agent id."""
        query = {"owner_id": owner_id} if owner_id else {}
        while True:
            page = self.request("GET", f"/v1/entities?{urlencode(query, errors='replace')}")
            yield from map(_disk_info, page["entities"])
            if not page["next"]:
                return
            query["after"] = page["next"]

    def resize(self, agent_id: str, grant_bytes: int) -> DiskInfo:
        """Set the disk's grant. If that is less than the disk holds, nothing is lost, but the disk cannot grow."""
        return _disk_info(self.request("PATCH", _disk_path(agent_id), {"grant_bytes": grant_bytes}))

    def reassign(self, agent_id: str, owner_id: str) -> None:
        self.request("POST", f"{_disk_path(agent_id)}/reassign", {"owner_id": owner_id})

    def enrollments(self, agent_id: str) -> tuple[Enrollment, ...]:
        """The enrollments whose keys open the disk, oldest first."""
        reply = self.request("GET", f"/v1/agents/{_segment(agent_id)}/enrollments")
        return tuple(map(_enrollment, reply["enrollments"]))

    def revoke(self, agent_id: str) -> None:
        """Void the agent's certificates and unspent tokens, and cut its connections. Its files stay."""
        self.request("POST", f"/v1/agents/{_segment(agent_id)}/revoke")

    def revoke_enrollment(self, agent_id: str, enrollment_id: str) -> None:
        """As `revoke`, for one enrollment or its unspent token. Raises NotFoundError if it has ended already."""
        self.request("DELETE", f"/v1/agents/{_segment(agent_id)}/enrollments/{_segment(enrollment_id)}")

    def delete(self, agent_id: str) -> None:
        """Revoke, and erase the files and snapshots for good. It is no error if there is no such disk."""
        self.request("DELETE", _disk_path(agent_id))

    def fsck(self, agent_id: str, *, repair: bool = False) -> FsckReport:
        """Check every chunk, the tree and the usage. `repair` forgets bad chunks, so that they can be written again."""
        return _fsck_report(
            self.request("POST", f"{_disk_path(agent_id)}/fsck", {"repair": repair}, timeout=_LONG_SECONDS)
        )

    def issue_token(self, agent_id: str, *, read_only: bool = False, snapshot: str | None = None) -> EnrollToken:
        """A read-only token reads no snapshot. With `snapshot`, the token is read-only and reads that one too."""
        body = {"read_only": read_only or snapshot is not None, "snapshot": snapshot}
        reply = self.request("POST", f"/v1/agents/{_segment(agent_id)}/enroll-token", body)
        expires_at = datetime.fromisoformat(reply["expires_at"])
        return EnrollToken(token=reply["token"], expires_at=expires_at, enrollment_id=reply.get("enrollment_id", ""))

    def set_budget(self, owner_id: str, disk_bytes: int | None) -> None:
        """Cap the total that all the owner's disks hold. None lifts the cap."""
        self.request("POST", f"/v1/entities/account/{_segment(owner_id)}/budget", {"disk_bytes": disk_bytes})

    def usage(self, owner_id: str) -> Usage:
        reply = self.request("GET", f"/v1/tenants/{_segment(owner_id)}/usage")
        return Usage(owner_id=reply["owner_id"], used_bytes=reply["used_bytes"], disk_bytes=reply["disk_bytes"])

    def request(self, method: str, path: str, body: object = None, *, timeout: float | None = None) -> Any:
        """Call any route of the server's /openapi.json, and return the reply's JSON."""
        return _request_json(self._server, method, path, body, timeout)


class Snapshots:
    def __init__(self, control: ControlPlane) -> None:
        self._control = control

    def create(self, agent_id: str, name: str | None = None) -> Snapshot:
        """Have the disk's writer flush, and take a snapshot. The default name is the time."""
        return _snapshot(self._request("POST", agent_id, "snapshots", {"name": name}))

    def list(self, agent_id: str) -> tuple[Snapshot, ...]:
        """The disk's snapshots, oldest first."""
        return tuple(map(_snapshot, self._request("GET", agent_id, "snapshots")["snapshots"]))

    def delete(self, agent_id: str, name: str) -> None:
        self._request("DELETE", agent_id, _snapshot_route(name))

    def restore(self, agent_id: str, name: str, *, force: bool = False) -> DiskInfo:
        """Put the disk back as it was in a snapshot. What it held is kept as the snapshot `before-restore-TIME`.

        Raises ConflictError while a writer has the disk, unless `force` cuts the writer off.
        """
        return self._disk(agent_id, f"{_snapshot_route(name)}/restore", {"force": force})

    def fork(self, agent_id: str, new_agent_id: str, *, snapshot: str | None = None, grant_bytes: int = 0) -> DiskInfo:
        """Copy the disk, or one of its snapshots, to a new disk of the same owner and, by default, the same grant."""
        return self._disk(
            agent_id, "fork", {"entity_id": new_agent_id, "snapshot": snapshot, "grant_bytes": grant_bytes}
        )

    def _disk(self, agent_id: str, route: str, body: object) -> DiskInfo:
        return _disk_info(self._request("POST", agent_id, route, body))

    def _request(self, method: str, agent_id: str, route: str, body: object = None) -> Any:
        return self._control.request(method, f"{_disk_path(agent_id)}/{route}", body, timeout=_LONG_SECONDS)


def is_undo_snapshot(name: str) -> bool:
    """Whether this is the name of a snapshot in which a restore kept what it replaced."""
    return bool(re.fullmatch(UNDO_PREFIX + r"\d{8}-\d{6}(-\d+)?", name))


def enroll(control_plane_url: str, token: str, agent_id: str, csr_pem: str) -> dict[str, Any]:
    """Spend the token. Returns `certificate`, `authorities`, `servers`, `disk`, `read_only` and `expires_at`."""
    server = Server(control_plane_url, token, kind="token", reply_bytes=_REPLY_BYTES)
    return dict(_request_json(server, "POST", "/v1/enroll", {"agent_id": agent_id, "csr": csr_pem}))


def _request_json(server: Server, method: str, path: str, body: object, timeout: float | None = None) -> Any:
    """Send JSON, and return the reply's JSON, or None if the reply has no body."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", API_VERSION_HEADER: API_VERSION}
    reply = server.request(method, path, data, headers, timeout=timeout)
    version = reply.headers.get(API_VERSION_HEADER, API_VERSION)
    if version.partition(".")[0] != API_VERSION:
        raise ProviderError(f"{server.url} speaks version {version[:20]} of the control API. Upgrade keepfs.")
    if reply.status >= 400:
        error = server.error(reply, _ERRORS)
        field = str(error).partition(": ")[0]  # the server starts with the name of a field that is wrong
        raise error.about(field) if isinstance(body, dict) and field in body else error
    try:
        return None if reply.status == 204 else json.loads(reply.body)
    except (ValueError, RecursionError):
        raise server.not_understood(reply) from None


def _disk_path(agent_id: str) -> str:
    return f"/v1/entities/agent/{_segment(agent_id)}"


def _snapshot_route(name: str) -> str:
    return f"snapshots/{_segment(name, _SNAPSHOT_NAME_RULE)}"


def _segment(name: str, rule: str = _ID_RULE) -> str:
    """A name as one step of a URL's path."""
    if not name.strip(".") or "/" in name:  # either would lead to another route
        raise InvalidInputError(f"{name[:60]!r} is not {rule}")
    return quote(name, safe="", errors="replace")


def _disk_info(reply: dict[str, Any]) -> DiskInfo:
    fields = {name: reply[name] for name in DiskInfo.__annotations__ if name != "flushed" or name in reply}
    fields["created_at"] = datetime.fromisoformat(reply["created_at"])
    return DiskInfo(**fields)


def _enrollment(reply: dict[str, Any]) -> Enrollment:
    fields = {name: reply[name] for name in Enrollment.__annotations__}
    for name in ("created_at", "expires_at"):
        fields[name] = datetime.fromisoformat(reply[name])
    return Enrollment(**fields)


def _snapshot(reply: dict[str, Any]) -> Snapshot:
    created_at = datetime.fromisoformat(reply["created_at"])
    return Snapshot(
        name=reply["name"], created_at=created_at, used_bytes=reply["used_bytes"], flushed=reply.get("flushed")
    )


def _fsck_report(reply: dict[str, Any]) -> FsckReport:
    fields = {name: reply[name] for name in FsckReport.__annotations__}
    fields["bad_objects"] = tuple(reply["bad_objects"])
    fields["problems"] = tuple(reply["problems"])
    fields["damaged"] = tuple(
        DamagedFile(path=file["path"], live=file["live"], snapshots=tuple(file["snapshots"]))
        for file in reply["damaged"]
    )
    return FsckReport(**fields)
