"""A model hub on loopback that serves one folder under any name, and fails on request."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40
_LARGE_BYTES = 1 << 20


class FakeHub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
        self.hashes = {
            name: (hashlib.sha256 if len(data) > _LARGE_BYTES else hashlib.sha1)(data).hexdigest()
            for name, data in self.files.items()
        }
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.status = 200
        self.requests = []
        self.downloads = []
        """For each request for a large file, the offset that it asked for."""
        self.flowing = threading.Event()
        """While this is clear, a large file stalls after two thirds."""
        self.flowing.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        name = self.path.partition("/resolve/")[2].partition("/")[2]
        listing = {"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": each} for each in hub.files]}
        data = hub.files[name] if name else json.dumps(listing).encode()
        offset = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        self.send_response(206 if offset else hub.status)
        self.send_header("Content-Length", str(len(data) - offset))
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(data) - 1}/{len(data)}")
        self.send_header("ETag", f'"{hub.hashes.get(name)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "HEAD":
            return
        with suppress(OSError):
            if len(data) > _LARGE_BYTES:
                hub.downloads.append(offset)
                stall = max(offset, 2 * len(data) // 3)
                self.wfile.write(data[offset:stall])
                hub.flowing.wait()
                offset = stall
            self.wfile.write(data[offset:])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
