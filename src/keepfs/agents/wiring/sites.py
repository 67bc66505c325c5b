"""The two places where a host can be wired: one project, or a person's own settings, for all of their projects."""

from __future__ import annotations

import os
from contextlib import suppress

from keepfs.agents.hosts import HOSTS, Host
from keepfs.agents.wiring import launcher, layout
from keepfs.agents.wiring.jsonc import Document
from keepfs.agents.wiring.parts import Part, Role
from keepfs.agents.wiring.project_files import ProjectFiles, UserFiles
from keepfs.errors import KeepfsError
from keepfs.store.local_files import WIRING, LocalFiles
from keepfs.system.machine import state_home

PLUGIN_HOST = HOSTS["claude"]


class Site:
    is_personal: bool
    root: str
    parts: tuple[Part, ...]
    kept_folders: set[str]
    """These are never removed, even if empty."""

    def files(self) -> ProjectFiles:
        """The files as they are now."""
        raise NotImplementedError

    def record(self) -> str:
        """The file that lists what was empty before wiring."""
        raise NotImplementedError

    def command(self, host: Host) -> str:
        """The command that wires the host here."""
        raise NotImplementedError

    def parts_of(self, host: Host) -> list[Part]:
        return [part for part in self.parts if part.host is host]

    def has(self, host: Host, role: Role) -> bool:
        """Whether the host has this part of its wiring here. A file that cannot be understood has none."""
        files = self.files()
        for part in (part for part in self.parts_of(host) if part.role == role):
            for name in (*part.paths, *part.personal):
                with suppress(KeepfsError):
                    if "keepfs" in (text := files.peek(name) or "") and part.is_in(text):
                        return True
        return False


class Project(Site):
    is_personal = False

    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self.parts = layout.PARTS
        self.kept_folders = {".keepfs", ".keepfs/local"}

    def files(self) -> ProjectFiles:
        return ProjectFiles(self.root)

    def record(self) -> str:
        return LocalFiles(self.root).shown(WIRING)

    def command(self, host: Host) -> str:
        return f"keepfs generate agent {host.name}"


class Person(Site):
    is_personal = True

    def __init__(self) -> None:
        self.root = os.path.realpath(os.path.expanduser("~"))
        self.parts = layout.personal_parts()
        self.kept_folders = {self.root}

    def files(self) -> ProjectFiles:
        return UserFiles(self.root)

    def record(self) -> str:
        return os.path.realpath(os.path.join(state_home(), "wiring.json"))

    def command(self, host: Host) -> str:
        return f"keepfs setup {host.name}"

    def hosts(self) -> list[Host]:
        """The hosts that this person has: each has its program on PATH, or its folder of settings."""
        folders = layout.host_folders()
        return [host for host in HOSTS.values() if os.path.isdir(folders[host.name]) or launcher.on_path(host.name)]

    def has_plugin(self, host: Host) -> bool:
        """Whether keepfs's plugin is turned on for every project. It brings both the hooks and the server."""
        if host is not PLUGIN_HOST:
            return False
        with suppress(KeepfsError):
            settings = self.files().peek(f"{layout.host_folders()[host.name]}/settings.json")
            if isinstance(plugins := Document(settings or "").get("enabledPlugins"), dict):
                return any(name.startswith("keepfs@") and is_on for name, is_on in plugins.items())
        return False


def wired_hosts(root: str) -> dict[str, list[str]]:
    """For each host that runs keepfs's hooks in this project, what makes it: `project`, `setup` or `plugin`."""
    project, person = Project(root), Person()
    found = {}
    for host in HOSTS.values():
        ways = {
            "project": project.root != person.root and project.has(host, "hooks"),
            "setup": person.has(host, "hooks"),
            "plugin": person.has_plugin(host),
        }
        if any(ways.values()):
            found[host.name] = [way for way, is_used in ways.items() if is_used]
    return found
