"""A project on a test server, as an application sees it."""

import secrets

import httpx

from keepfs import Memory


class Application:
    def __init__(self, server):
        self.server = server
        self.project = f"acme/p{secrets.token_hex(4)}"
        self.key = self.new_key(api=True, hosted_mcp=True, name="support")
        self.memory = Memory.connect(server.url, self.key)
        self.http = httpx.Client(base_url=server.url, trust_env=False, timeout=60)

    def new_key(self, **options):
        return self.server.control.request("POST", "/v1/keys", {"project": self.project, **options})["key"]

    def members_key(self, member, **options):
        """A person's own key for the API."""
        made = self.server.control.request("POST", "/v1/invitations", {"project": self.project, "member": member})
        self.send("POST", "/v1/sync/join", made["invitation"]).raise_for_status()
        return self.new_key(api=True, member=member, **options)

    def connect(self, key):
        return Memory.connect(self.server.url, key)

    def send(self, method, path, key=None, *, once=None, **options):
        headers = {"Authorization": f"Bearer {key or self.key}", "Accept": "application/json, text/event-stream"}
        return self.http.request(method, path, headers=headers | ({"Idempotency-Key": once} if once else {}), **options)

    def post(self, route, body, key=None, **options):
        return self.send("POST", f"/v1/memory/{route}", key, json=body, **options)

    def mcp(self, key, method, **params):
        return self.send("POST", "/mcp", key, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.memory.close()
        self.http.close()
