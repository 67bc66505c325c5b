"""What differs between operating systems: the user's name and folders, and how to make a write durable."""

from __future__ import annotations

import os
import sys

from keepfs.system.mounts import linux_mounts

# File systems whose every change passes through this kernel, and whose `syncfs` reaches the disk.
_LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "overlay", "bcachefs"}
# What agent hosts set for the commands that their model runs. AI_AGENT is a convention that several of them share.
AGENT_VARIABLES = (
    "KEEPFS_AGENT", "AI_AGENT", "CLAUDECODE", "CODEX_THREAD_ID", "CODEX_SANDBOX", "CODEX_CI", "COPILOT_CLI",
    "CURSOR_AGENT", "GEMINI_CLI", "OPENCODE",
)  # fmt: skip


def cache_home() -> str:
    return _home("XDG_CACHE_HOME", "LOCALAPPDATA", ".cache")


def config_home() -> str:
    return _home("XDG_CONFIG_HOME", "APPDATA", ".config")


def data_home() -> str:
    return _home("XDG_DATA_HOME", "APPDATA", ".local/share")


def state_home() -> str:
    return _home("XDG_STATE_HOME", "LOCALAPPDATA", ".local/state")


def _home(xdg_variable: str, windows_variable: str, fallback: str) -> str:
    base = os.environ.get(xdg_variable) or (os.name == "nt" and os.environ.get(windows_variable))
    return os.path.abspath(os.path.join(base or os.path.join(os.path.expanduser("~"), fallback), "keepfs"))


def login_name() -> str:
    return os.environ.get("LOGNAME") or os.environ.get("USER") or os.environ.get("USERNAME") or "user"


def agent_variable() -> str | None:
    """The environment variable which shows that an agent started this process, if there is one."""
    return next((name for name in AGENT_VARIABLES if os.environ.get(name)), None)


def is_local_linux_disk(path: str) -> bool:
    if sys.platform != "linux":
        return False
    mounts = {place: kind for _, place, kind in linux_mounts()}
    path = os.path.realpath(path)
    while path not in mounts and path != "/":
        path = os.path.dirname(path)
    return mounts.get(path) in _LOCAL_FILE_SYSTEMS


def sync_file_system(path: str) -> bool:
    """Make everything on this disk durable in one call. False where that cannot be relied on."""
    if not is_local_linux_disk(path):
        return False
    try:
        import ctypes

        syncfs = ctypes.CDLL(None).syncfs
    except (ImportError, OSError, AttributeError):
        return False
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return bool(syncfs(descriptor) == 0)
    finally:
        os.close(descriptor)


def sync_folder(path: str) -> None:
    """Make a rename durable. Windows cannot open a folder, and journals the rename itself."""
    if os.name == "nt":
        return
    import errno

    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network disks have no such call
            raise
    finally:
        os.close(descriptor)
