"""What every part of a running server shares: its settings, storage, authority, audit log and metrics."""

from __future__ import annotations

from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector

from keepfs import __version__
from keepfs.server.authority import Authority
from keepfs.server.logs import Audit
from keepfs.server.settings import Settings
from keepfs.server.storage.blobs import Blobs
from keepfs.server.storage.database import Database
from keepfs.server.storage.installation import open_storage, storage_errors
from keepfs.server.storage.packs import Packs
from keepfs.system.files import explained

SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
"""The buckets of each histogram of response times."""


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
    """Opens everything, and creates the data folder, the tables and the certificate authority if they are missing."""
    if not settings.data_dir.is_dir():
        with explained("create the data folder", str(settings.data_dir)):
            settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
            (settings.data_dir / ".gitignore").write_text("*\n")
    metrics = Metrics()
    audit = Audit(settings.audit_log, metrics.audit_failures)
    database, blobs, packs = open_storage(settings.database, settings.chunks, settings.encryption_key)
    with storage_errors():
        authority = Authority(database, packs.keys, settings.certificate_seconds, metrics.certificates)
    return Services(settings, database, blobs, packs, authority, audit, metrics)


class Metrics:
    """Prometheus metrics. No label names an agent or an owner, so the number of series does not grow with a fleet."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        """The data plane and the garbage collector add their own metrics to it."""
        ProcessCollector(registry=registry)
        Info("keepfs_build", "This server's version", registry=registry).info({"version": __version__})
        self.requests = Counter(
            "keepfs_http_requests", "Answered requests", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "keepfs_http_request_seconds", "Time to answer", ["route"], buckets=SECONDS_BUCKETS, registry=registry
        )
        self.writes = Counter(
            "keepfs_memory_writes", "Writes through the memory API", ["operation", "outcome"], registry=registry
        )
        self.hits = Histogram(
            "keepfs_memory_hits", "Memories that a recall returned", buckets=(0, 1, 3, 10, 30, 100), registry=registry
        )
        self.auth_failures = Counter("keepfs_auth_failures", "Requests with a wrong token", registry=registry)
        self.certificates = Counter("keepfs_certificates", "Certificates issued to agents", ["by"], registry=registry)
        self.audit_failures = Counter("keepfs_audit_failures", "Records that the audit log lacks", registry=registry)
