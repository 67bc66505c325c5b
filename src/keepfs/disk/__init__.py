"""An agent's disk, from outside the server.

control = ControlPlane("https://control.example.com", admin_token)
control.allocate("agent-7", "alice", 1 << 30)
token = control.issue_token("agent-7").token
"""

from importlib import import_module
from typing import TYPE_CHECKING

from keepfs.extras import needs_extra

_MODULES = {
    "ControlPlane": "control",
    "DamagedFile": "control",
    "Disk": "client",
    "DiskInfo": "control",
    "EnrollToken": "control",
    "Enrollment": "control",
    "FileInfo": "client",
    "FsckReport": "control",
    "Snapshot": "control",
    "Usage": "control",
}

if TYPE_CHECKING:
    from keepfs.disk.client import Disk, FileInfo
    from keepfs.disk.control import (
        ControlPlane,
        DamagedFile,
        DiskInfo,
        Enrollment,
        EnrollToken,
        FsckReport,
        Snapshot,
        Usage,
    )
else:

    def __getattr__(name: str) -> object:
        # Each name is imported when first used, since a host that only allocates disks needs no extra.
        if name not in _MODULES:
            raise AttributeError(f"module 'keepfs.disk' has no attribute {name!r}")
        with needs_extra("mount", "A disk"):
            return getattr(import_module(f"keepfs.disk.{_MODULES[name]}"), name)


__all__ = [
    "ControlPlane",
    "DamagedFile",
    "Disk",
    "DiskInfo",
    "EnrollToken",
    "Enrollment",
    "FileInfo",
    "FsckReport",
    "Snapshot",
    "Usage",
]
