"""A session is a signed cookie, so any server can check one and none stores it.

It names a key by its id and holds no secret. It is signed with the admin token and the database's own random id: a
copy of the database cannot make one, and a visitor cannot test guesses of the token against theirs.
"""

from __future__ import annotations

import hmac
import secrets
import time
from dataclasses import dataclass

from keepfs.web.guard import is_same

SECONDS = 12 * 3600
THE_ADMIN = "admin"
"""In place of a key's id."""
_VERSION = "1"


@dataclass(frozen=True)
class Session:
    key_id: str
    csrf: str


class Sessions:
    def __init__(self, admin_token: str, installation: str) -> None:
        self._key = hmac.digest(admin_token.encode(), f"keepfs page {installation}".encode(), "sha256")

    def begin(self, key_id: str) -> str:
        claim = f"{_VERSION}.{key_id}.{int(time.time()) + SECONDS}.{secrets.token_hex(8)}"
        return f"{claim}.{self._signed('session', claim)}"

    def read(self, cookie: str) -> Session | None:
        """None unless it is one of ours, and not yet over."""
        claim, _, signature = cookie.rpartition(".")
        if not (claim.startswith(f"{_VERSION}.") and is_same(signature, self._signed("session", claim))):
            return None
        _, key_id, until, _ = claim.split(".")
        return Session(key_id, self._signed("form", claim)) if int(until) > time.time() else None

    def _signed(self, purpose: str, claim: str) -> str:
        return hmac.digest(self._key, f"{purpose} {claim}".encode(errors="replace"), "sha256").hex()
