"""What OAuth clients were allowed, and their codes and tokens, of which only hashes are stored.

A grant is also a row of `keys`, whose secret nobody has. So it is listed, revoked and kept revoked as any key is. That
row is a copy of the key that signed in, but is no member's, and works only for as long as that key does.

A refresh token is FAMILY.SECRET, and each use changes the secret. So a replaced one is recognised however old it is.
"""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from keepfs.server.control.access import hashed
from keepfs.server.services import Services
from keepfs.server.teams.keys import Keyring, within
from keepfs.server.teams.roster import Key
from keepfs.server.teams.tables import keys, oauth_clients
from keepfs.server.teams.tables import oauth_grants as grants

TOKEN_PREFIX = "kfo_"
ACCESS_SECONDS = 3600
_CODE_SECONDS = 300
_IDLE_SECONDS = 90 * 86400
_RACE_SECONDS = 10
"""A refresh token that comes again this soon is taken for a client's two requests at once, and not for a theft."""
_GRANTS_OF_A_KEY = 50
_IDLE_CLIENTS = 5000


@dataclass(frozen=True)
class Tokens:
    access: str
    refresh: str
    read_only: bool


class Grants:
    def __init__(self, services: Services, keyring: Keyring) -> None:
        self._database = services.database
        self._audit = services.audit
        self._keyring = keyring

    def register(self, client: str, secret: str | None, about: str) -> None:
        """Stores a client. Anyone may register, so of those that have no grant only the newest are kept."""
        is_idle = oauth_clients.c.id.not_in(select(grants.c.client))
        oldest = select(oauth_clients.c.id).where(is_idle).order_by(oauth_clients.c.used.desc()).offset(_IDLE_CLIENTS)
        row = {"id": client, "secret": secret and digest(secret), "about": about, "used": time.time()}
        with self._database.writing() as connection:
            connection.execute(insert(oauth_clients).values(row))
            connection.execute(delete(oauth_clients).where(oauth_clients.c.id.in_(oldest)))

    def client(self, client: str) -> Any:
        """The client's row, or None."""
        if not (client.isascii() and client.isprintable()):
            return None
        with self._database.reading() as connection:
            return connection.execute(select(oauth_clients).where(oauth_clients.c.id == client)).first()

    def allow(self, key: Key, client: str, *, name: str, read_only: bool, terms: str) -> str:
        """Notes a consent, and returns its code. `terms` are what the request for tokens will be checked against."""
        code, now = _new_token(), time.time()
        theirs = select(grants.c.id).where(grants.c.signer == key.id).order_by(grants.c.used.desc())
        row = {"id": secrets.token_hex(6), "signer": key.id, "client": client, "name": name, "terms": terms}
        with self._database.writing() as connection:
            _drop(connection, select(grants.c.id).where(grants.c.expires < now).limit(100))
            _drop(connection, theirs.offset(_GRANTS_OF_A_KEY - 1))
            times = {"used": now, "expires": now + _CODE_SECONDS}
            connection.execute(insert(grants).values(**row, **times, read_only=read_only, code=digest(code)))
            connection.execute(update(oauth_clients).where(oauth_clients.c.id == client).values(used=now))
        return code

    def of_code(self, code: str) -> Any:
        return self._find(grants.c.code == digest(code))

    def of_refresh_token(self, token: str) -> Any:
        """The grant that has or had this refresh token, or None."""
        return self._find(grants.c.family == digest(token.partition(".")[0]))

    def of_access_token(self, token: str) -> Any:
        wanted, now = digest(token), time.time()
        return self._find(
            ((grants.c.access == wanted) & (grants.c.access_expires > now))
            | ((grants.c.former_access == wanted) & (grants.c.former_access_expires > now))
        )

    def authenticate(self, token: str) -> Key | None:
        """The key that an access token stands for, or None if it is unknown, expired or revoked."""
        grant = self.of_access_token(token)
        return self._key_of(grant) if grant else None

    def redeem(self, grant: Any) -> Tokens | None:
        """Spends a grant's code. A second try revokes the grant, since one of the two was not the client's."""
        if not (signer := self._keyring.still_good(grant.signer, may_be_bound=True)):
            return None
        tokens, now = (
            Tokens(_new_token(), _refresh_token(_new_token()), grant.read_only or signer.read_only),
            time.time(),
        )
        with self._database.writing() as connection:
            unspent = update(grants).where(grants.c.id == grant.id, grants.c.family.is_(None))
            if is_first := connection.execute(unspent.values(_stored(tokens, now))).rowcount:
                copied = connection.execute(select(keys).where(keys.c.id == signer.id)).mappings().one()
                own = {"id": grant.id, "hash": digest(_new_token()), "member": None, "read_only": tokens.read_only}
                origin = {"client": grant.name, "signer": signer.id, "maker": signer.member or signer.made_by}
                times = {"created": now, "last_used": now, "expires": now + _IDLE_SECONDS}
                connection.execute(insert(keys).values({**copied, **own, **origin, **times}))
        if not is_first:
            self._revoke_as_stolen(grant)
            return None
        fields = {"project": signer.project.name, "client": grant.client, "read_only": tokens.read_only}
        self._audit.record("oauth.grant", key_id=grant.id, by_key=signer.id, **fields)
        return tokens

    def refresh(self, grant: Any, token: str) -> Tokens | None:
        """Replaces a refresh token. One that was replaced already revokes the grant."""
        if not (key := self._key_of(grant)):
            return None
        tokens, now = Tokens(_new_token(), _refresh_token(token.partition(".")[0]), key.read_only), time.time()
        # Requests that are under way with the earlier access token still succeed.
        former = {"former_access": grants.c.access, "former_access_expires": grants.c.access_expires}
        current = update(grants).where(grants.c.id == grant.id, grants.c.refresh == digest(token))
        with self._database.writing() as connection:
            if connection.execute(current.values(**_stored(tokens, now), **former)).rowcount:
                times = {"last_used": now, "expires": now + _IDLE_SECONDS}
                connection.execute(update(keys).where(keys.c.id == grant.id).values(times))
                return tokens
        if grant.refresh != digest(token) and now - grant.used > _RACE_SECONDS:
            self._revoke_as_stolen(grant)
        return None

    def revoke(self, grant_id: str) -> None:
        if self._keyring.still_good(grant_id, may_be_bound=True):
            self._keyring.revoke_key(grant_id)

    def _revoke_as_stolen(self, grant: Any) -> None:
        self._audit.record("oauth.reuse", key_id=grant.id, client=grant.client)
        self.revoke(grant.id)

    def _key_of(self, grant: Any) -> Key | None:
        own, signer = (self._keyring.still_good(each, may_be_bound=True) for each in (grant.id, grant.signer))
        return within(own, signer) if own and signer else None

    def _find(self, condition: Any) -> Any:
        with self._database.reading() as connection:
            return connection.execute(select(grants).where(condition, grants.c.expires > time.time())).first()


def digest(secret: str) -> str:
    return hashed(secret).hex()


def _new_token() -> str:
    return f"{TOKEN_PREFIX}{secrets.token_hex(24)}"


def _refresh_token(family: str) -> str:
    return f"{family}.{_new_token()}"


def _stored(tokens: Tokens, now: float) -> dict[str, Any]:
    return {
        "family": digest(tokens.refresh.partition(".")[0]),
        "refresh": digest(tokens.refresh),
        "access": digest(tokens.access),
        "access_expires": now + ACCESS_SECONDS,
        "used": now,
        "expires": now + _IDLE_SECONDS,
    }


def _drop(connection: Connection, query: Any) -> None:
    if ids := connection.scalars(query).all():
        for table in (grants, keys):
            connection.execute(delete(table).where(table.c.id.in_(ids)))
