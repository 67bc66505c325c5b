"""A project on a test server, and stores that share it."""

import json
import secrets
import shutil
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

import zstandard

from keepfs import Memory
from keepfs.sync.client import Client

_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Project:
    def __init__(self, server, folder):
        self.server, self.folder = server, Path(folder)
        self.name = f"acme/p{secrets.token_hex(4)}"
        self.key = self.new_key(hosted_mcp=True, name="bot")

    def new_key(self, **options):
        return self.server.control.request("POST", "/v1/keys", {"project": self.name, **options})["key"]

    def change(self, **options):
        return self.server.control.request("PUT", f"/v1/teams/{self.name.replace('/', '/projects/')}", options)

    def join(self, member):
        """A member's own key."""
        made = self.server.control.request("POST", "/v1/invitations", {"project": self.name, "member": member})
        return Client(self.server.url, made["invitation"]).join()[1]

    def env(self, key=None, url=None):
        return {"KEEPFS_CONTROL_PLANE": url or self.server.url, "KEEPFS_KEY": key or self.key}

    def store(self, name):
        """A new store that has not logged in."""
        Memory.init(self.folder / name).close()
        return Memory.open(self.folder / name, search=False, on_warning=lambda _: None)

    def replica(self, name, url=None):
        memory = self.store(name)
        memory.sync.login(url or self.server.url, self.key)
        return memory

    def rpc(self, method, params=None, *, key=None, url=None):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        status, body = post(f"{url or self.server.url}/mcp", key or self.key, json.dumps(message).encode())
        return json.loads(body)["result"] if status == 200 else status

    def tool(self, tool, *, key=None, url=None, fails=False, **arguments):
        result = self.rpc("tools/call", {"name": f"keepfs_{tool}", "arguments": arguments}, key=key, url=url)
        assert result["isError"] == fails, result
        return result["content"][0]["text"]


def post(url, key, data):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, data, {**headers, "Accept": "application/json, text/event-stream"})
    try:
        with _LOCAL.open(request, timeout=60) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def file(memory, name):
    return memory.root / ".keepfs" / name


def write(memory, name, text):
    path = file(memory, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def shared_files(memory):
    found = {path.relative_to(file(memory, "")).as_posix(): path for path in file(memory, "").rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in found.items()
        if path.is_file()
        and not name.startswith("local/")
        and not path.name.startswith(".")
        and "/private/" not in name
    }


class Backup:
    """A copy of an idle server's SQLite database and objects, which can be put back without a restart."""

    def __init__(self, server, folder):
        self._data, self._folder = server.data_dir, Path(folder)
        self._copy(self._data, self._folder)

    def restore(self):
        self._copy(self._folder, self._data)

    @staticmethod
    def _copy(source, target):
        shutil.copytree(source / "chunks", target / "chunks", dirs_exist_ok=True)
        with (
            closing(sqlite3.connect(source / "keepfs.db")) as old,
            closing(sqlite3.connect(target / "keepfs.db")) as new,
        ):
            old.backup(new)


def at_rest(server):
    """All that an unencrypted server keeps, unpacked."""
    paths = (path for path in server.data_dir.rglob("*") if path.is_file())
    return b"\n".join(
        zstandard.decompress(path.read_bytes()[4:]) if "replicas" in path.parts else path.read_bytes() for path in paths
    )
