"""`serve`, which runs the server."""

from __future__ import annotations

import gc
import sys
from argparse import ArgumentParser
from importlib.util import find_spec

from keepfs.cli.invocation import Invocation, declare
from keepfs.errors import KeepfsError
from keepfs.extras import missing_extra

_NEEDED = ("fastapi", "sqlalchemy", "alembic", "prometheus_client", "cryptography", "msgspec", "zstandard", "blake3")
_STORAGE = ("config", "data_dir", "database", "chunks", "encryption_key_file")
_NETWORK = ("listen", "data_listen", "data_address", "tls_cert", "tls_key", "behind_proxy", "log_level")


def check_server_extra() -> None:
    if not all(map(find_spec, _NEEDED)):
        raise KeepfsError(missing_extra("server", "This"))


def declare_serve(parser: ArgumentParser) -> None:
    declare(
        parser,
        serve,
        "keepfs serve",
        "keepfs serve --listen 0.0.0.0:8470 --tls-cert chain.pem --tls-key key.pem",
        "keepfs serve --database postgresql://keepfs@db/keepfs --chunks s3://bucket/keepfs",
    )
    add = parser.add_argument
    add("--config", metavar="FILE", help="settings in TOML; each is also a KEEPFS_* variable (docs/server.md)")
    add("--data-dir", metavar="DIR", help="where data goes that no other option places (./keepfs-data)")
    add("--database", metavar="URL", help="postgresql://..., or a SQLite file")
    add("--chunks", metavar="URL", help="s3://BUCKET/PREFIX, or a folder")
    add("--encryption-key-file", metavar="FILE", help="a master key, to encrypt what is stored")
    add("--listen", metavar="HOST:PORT", help="the control plane's address (127.0.0.1:8470); port 0 picks a free one")
    add("--data-listen", metavar="HOST:PORT", help="the data plane's address (the next port)")
    add("--data-address", metavar="HOST:PORT", help="where sandboxes reach the data plane, if that differs")
    add("--tls-cert", metavar="FILE", help="the control plane's PEM chain; SIGHUP reads it again")
    add("--tls-key", metavar="FILE", help="the key of that certificate")
    add("--behind-proxy", action="store_true", default=None, help="a proxy ends TLS, and sets X-Forwarded-For")
    add("--log-level", metavar="LEVEL", help="debug, info, warning or error (info)")


def serve(call: Invocation) -> None:
    check_server_extra()
    from keepfs.server.settings import load_settings

    settings = load_settings(**call.given(*_STORAGE, *_NETWORK))
    # Imported objects are never freed. Freezing them spares the garbage collector from walking them during requests.
    gc.disable()
    from keepfs.server import process

    gc.freeze()
    gc.enable()

    def announce(started: process.Started) -> None:
        token = f"\nThe admin token is in {started.admin_token_file}." if started.admin_token_file else ""
        text = f"Serving {started.control_plane}, with the data plane on {started.data_plane}.{token}"
        call.console.result(vars(started), lambda: text)
        sys.stdout.flush()

    process.serve(settings, announce)
