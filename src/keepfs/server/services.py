"""What every part of a running server shares."""

from __future__ import annotations

from dataclasses import dataclass

from keepfs.server.authority import Authority
from keepfs.server.logs import Audit
from keepfs.server.metrics import Metrics
from keepfs.server.settings import Settings
from keepfs.server.storage.blobs import Blobs
from keepfs.server.storage.database import Database
from keepfs.server.storage.installation import open_storage, storage_errors
from keepfs.server.storage.packs import Packs
from keepfs.system.files import explained


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    blobs: Blobs
    packs: Packs
    authority: Authority
    audit: Audit
    metrics: Metrics

    def close(self) -> None:
        self.database.close()


def open_services(settings: Settings) -> Services:
    """Makes the data folder, the tables and the certificate authority, where they are missing."""
    if not settings.data_dir.is_dir():
        with explained("create the data folder", str(settings.data_dir)):
            settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
            (settings.data_dir / ".gitignore").write_text("*\n")
    metrics = Metrics()
    audit = Audit(settings.audit_log, metrics.audit_failures)
    database, blobs, packs = open_storage(settings.database, settings.chunks, settings.encryption_key)
    with storage_errors():
        authority = Authority(database, packs.keys, settings.certificate_seconds, metrics)
    return Services(settings, database, blobs, packs, authority, audit, metrics)
