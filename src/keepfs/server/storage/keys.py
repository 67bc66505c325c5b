"""Encryption at rest, all of it AES-256-GCM.

The operator's encryption key seals a random root key, which seals a random key for each owner. A pack's key is derived
from its owner's key and the pack's id. So changing the operator's key rewrites one row, and no key is ever used with
the same nonce twice.
"""

from __future__ import annotations

import hmac
import secrets
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, bindparam, select, update

from keepfs.errors import InvalidInputError, StorageError
from keepfs.server.storage.database import Database, insert_if_absent
from keepfs.server.storage.tables import disks, installation, owner_keys
from keepfs.wire.messages import DENIED, FailureError

_VERSION = b"\x01"
_KEY_BYTES = 32
_NONCE_BYTES = 12
_FEWEST_CHARACTERS = 32
_CACHED_OWNERS = 10_000
_OWNER = select(disks.c.owner).where(disks.c.id == bindparam("disk"))


class PackCipher:
    """Encrypts the chunks of one pack. A chunk's offset is its nonce, and its hash is authenticated along with it."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def seal(self, start: int, digest: bytes, data: bytes | memoryview) -> bytes:
        return self._cipher.encrypt(start.to_bytes(_NONCE_BYTES), data, digest)

    def open(self, start: int, digest: bytes, sealed: memoryview) -> bytes | None:
        try:
            return self._cipher.decrypt(start.to_bytes(_NONCE_BYTES), sealed, digest)
        except InvalidTag:
            return None


class Keys:
    def __init__(self, database: Database, root: bytes | None) -> None:
        self._database = database
        self._root = root
        self._owner_key = lru_cache(_CACHED_OWNERS)(self._load_or_create_owner_key)

    @property
    def encrypting(self) -> bool:
        return self._root is not None

    def seal(self, secret: bytes, purpose: str) -> bytes:
        """Encrypts a small secret that is kept in the database. Only the same `purpose` unseals it."""
        return _sealed(self._root_key(), secret, purpose)

    def unseal(self, sealed: bytes, purpose: str) -> bytes:
        if (secret := _unsealed(self._root_key(), sealed, purpose)) is None:
            raise StorageError(f"The sealed {purpose} is damaged. Restore the database from a backup.")
        return secret

    def owner_to_encrypt_for(self, disk: int) -> str | None:
        """The owner whose key encrypts the disk's new packs, or None if encryption is off.

        It is not cached, since a disk can be given to another owner.
        """
        if not self.encrypting:
            return None
        with self._database.reading() as connection:
            if (owner := connection.scalar(_OWNER, {"disk": disk})) is None:
                raise FailureError(DENIED, "This disk was deleted.")
        return str(owner)

    def for_pack(self, owner: str | None, pack: str) -> PackCipher | None:
        """The pack's cipher, or None if it has no `owner`. Call this outside any transaction: it may open its own."""
        return None if owner is None else PackCipher(_derived(self._owner_key(owner), f"pack {pack}"))

    def _load_or_create_owner_key(self, owner: str) -> bytes:
        query = select(owner_keys.c.sealed).where(owner_keys.c.owner == owner)
        purpose = f"key of owner {owner}"
        with self._database.reading() as connection:
            sealed = connection.scalar(query)
        if sealed is None:
            with self._database.writing() as connection:
                fresh = self.seal(secrets.token_bytes(_KEY_BYTES), purpose)
                insert_if_absent(connection, owner_keys, owner=owner, sealed=fresh)
                sealed = connection.scalar(query)
        return self.unseal(sealed, purpose)

    def _root_key(self) -> bytes:
        if self._root is None:
            raise OSError("encryption was turned on after this server started; restart it with the key")
        return self._root


def unlock(database: Database, encryption_key: str | None, *, may_start: bool) -> Keys:
    """Unseals the root key. With `may_start`, the first key that is ever given turns encryption on, for good."""
    with database.reading() as connection:
        sealed = connection.scalar(select(installation.c.root_key))
    if sealed is None and encryption_key and may_start:
        fresh = _sealed(_key_from_text(encryption_key), secrets.token_bytes(_KEY_BYTES), "root key")
        with database.writing() as connection:
            if (sealed := _lock_root(connection)) is None:
                sealed = fresh
                connection.execute(update(installation).values(root_key=sealed))
                connection.execute(update(disks).values(swept=-1))  # makes the next collection encrypt every disk
    return Keys(database, None if sealed is None else _unseal_root(sealed, encryption_key))


def change_encryption_key(database: Database, old: str | None, new: str) -> None:
    """Seals the root key with a new key. Running servers go on, and need the new key at their next start."""
    with database.writing() as connection:
        if (sealed := _lock_root(connection)) is None:
            raise InvalidInputError("Encryption is off, so there is no key to change. Start the server with one.")
        root = _unseal_root(sealed, old)
        connection.execute(update(installation).values(root_key=_sealed(_key_from_text(new), root, "root key")))


def _lock_root(connection: Connection) -> bytes | None:
    sealed: bytes | None = connection.scalar(select(installation.c.root_key).with_for_update())
    return sealed


def _unseal_root(sealed: bytes, encryption_key: str | None) -> bytes:
    if not encryption_key:
        raise InvalidInputError("This server's data is encrypted. Give its key in KEEPFS_ENCRYPTION_KEY.")
    if (root := _unsealed(_key_from_text(encryption_key), sealed, "root key")) is None:
        raise InvalidInputError("The encryption key is not the one of this server's data. Check KEEPFS_ENCRYPTION_KEY.")
    return root


def _key_from_text(encryption_key: str) -> bytes:
    text = encryption_key.strip()
    if len(text) < _FEWEST_CHARACTERS:
        raise InvalidInputError(
            f"An encryption key has at least {_FEWEST_CHARACTERS} random characters. "
            "Make one with `openssl rand -base64 32`."
        )
    return _derived(text.encode(errors="surrogateescape"), "keepfs encryption key")


def _derived(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, purpose.encode(), "sha256")


def _sealed(key: bytes, secret: bytes, purpose: str) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return _VERSION + nonce + AESGCM(key).encrypt(nonce, secret, _VERSION + purpose.encode())


def _unsealed(key: bytes, sealed: bytes, purpose: str) -> bytes | None:
    version, nonce, rest = sealed[:1], sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :]
    try:
        return AESGCM(key).decrypt(nonce, rest, version + purpose.encode())
    except (InvalidTag, ValueError):
        return None
