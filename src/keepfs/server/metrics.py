"""Prometheus metrics. No label names an agent or an owner, so their number stays flat."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector

from keepfs import __version__

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        """Other parts of the server add their own to it."""
        ProcessCollector(registry=registry)
        Info("keepfs_build", "This server's version", registry=registry).info({"version": __version__})
        self.requests = Counter(
            "keepfs_http_requests", "Answered requests", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "keepfs_http_request_seconds", "Time to answer", ["route"], buckets=_BUCKETS, registry=registry
        )
        self.auth_failures = Counter("keepfs_auth_failures", "Requests with a wrong token", registry=registry)
        self.certificates = Counter("keepfs_certificates", "Certificates issued to agents", ["by"], registry=registry)
        self.audit_failures = Counter("keepfs_audit_failures", "Records that the audit log lacks", registry=registry)
