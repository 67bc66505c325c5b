"""A real PostgreSQL cluster and a real S3 server (SeaweedFS), on loopback.

`place(kind, folder)` gives an empty database and chunk store. Each server starts when it is first needed, once in a
process. KEEPFS_TEST_POSTGRES_BIN (a folder) and KEEPFS_TEST_WEED (a file) say where the programs are if PATH does not.
With KEEPFS_TEST_POOLED=1, every such database is reached through pgbouncer.
"""

import atexit
import functools
import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from support import need, unavailable

EMBEDDED, SCALED = KINDS = ("sqlite-folder", "postgres-s3")
# With these set, the AWS SDK never looks for the credentials of whoever runs the tests, or asks a metadata service.
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "keepfs-tests",
    "AWS_SECRET_ACCESS_KEY": "only-on-loopback",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
_START_SECONDS = 120


class Place(NamedTuple):
    database: str
    chunks: str


def place(kind, folder):
    if kind == EMBEDDED:
        return Place(f"sqlite:///{folder}/keepfs.db", f"{folder}/chunks")
    return Place(postgres().new_database(), s3().new_prefix())


@functools.cache
def postgres():
    return Postgres()


@functools.cache
def pgbouncer():
    return Pgbouncer(postgres())


@functools.cache
def s3():
    return S3()


def free_ports(count):
    """Below the range that the kernel hands out, so that no connection takes one while its server is down."""
    ports = []
    with ExitStack() as held:
        while len(ports) < count:
            probe = held.enter_context(socket.socket())
            try:
                probe.bind(("127.0.0.1", 15_000 + secrets.randbelow(15_000)))
            except OSError:
                continue
            ports.append(probe.getsockname()[1])
    return ports


class _Daemon:
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"keepfs-{type(self).__name__.lower()}-"))
        self.process = None
        atexit.register(self.close)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
            self.process = None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _run(self, command, probe, errors, **options):
        log, deadline = self.folder / "log", time.monotonic() + _START_SECONDS
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output, **options)
        while True:
            try:
                return probe()
            except errors as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-3000:]}") from error
                time.sleep(0.1)


class Postgres(_Daemon):
    stop_signal = signal.SIGQUIT  # as in a crash: no checkpoint, and recovery at the next start

    def __init__(self, durable=False, standby_of=None):
        """`durable` turns fsync on, for a benchmark. `standby_of` is a running cluster to copy and then follow."""
        advice = "put `initdb` on PATH, or its folder in KEEPFS_TEST_POSTGRES_BIN"
        self._programs = need(f"PostgreSQL: {advice}", _postgres_programs())
        try:
            pwd.getpwuid(os.geteuid())
        except KeyError:  # as in `docker run --user 1234`
            unavailable("PostgreSQL runs only as a user who has a name")
        super().__init__()
        self._durable, self._password, (self.port,) = durable, secrets.token_hex(8), free_ports(1)
        self._user = {}
        if os.geteuid() == 0:  # PostgreSQL will not run as root
            self._user = {"user": 65534, "group": 65534, "extra_groups": []}
            os.chown(self.folder, 65534, 65534)
        (self.folder / "password").write_text(self._password)
        (self.folder / "password").chmod(0o644)
        options = ["-D", "data", "-U", "keepfs", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale"]
        command = [self._programs / "initdb", *options, "--no-sync"]
        if standby_of:
            self._password = standby_of._password
            copying = ["-d", standby_of._url("postgres"), "-D", "data", "-R", "--checkpoint=fast", "--no-sync"]
            command = [self._programs / "pg_basebackup", *copying]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._user)
        self.start()

    def start(self):
        import psycopg

        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings["fsync"] = "on" if self._durable else "off"
        command = [self._programs / "postgres", "-D", "data", *(f"--{key}={value}" for key, value in settings.items())]
        self._run(command, lambda: self._execute("SELECT 1"), psycopg.OperationalError, **self._user)

    def new_database(self):
        self._execute(f"CREATE DATABASE {(name := f'test_{secrets.token_hex(8)}')}")
        is_pooled = os.environ.get("KEEPFS_TEST_POOLED") and self is postgres()
        return pgbouncer().url_of(self._url(name)) if is_pooled else self._url(name)

    def _url(self, name):
        return f"postgresql://keepfs:{self._password}@127.0.0.1:{self.port}/{name}"

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)


class Pgbouncer(_Daemon):
    """In transaction mode. It uses its connections in turn, so a client's next transaction has another session."""

    def __init__(self, cluster):
        import psycopg

        program = need("pgbouncer", shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin"))
        super().__init__()
        self._cluster, (self.port,) = cluster, free_ports(1)
        self.folder.chmod(0o755)
        (self.folder / "users").write_text(f'"keepfs" "{cluster._password}"\n')
        (self.folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_file = users\n"
            "pool_mode = transaction\nserver_round_robin = 1\nserver_idle_timeout = 5\nserver_login_retry = 1\n"
        )
        url = self.url_of(cluster._url("postgres"))
        self._run([program, "ini"], lambda: psycopg.connect(url).close(), psycopg.OperationalError, **cluster._user)

    def url_of(self, database):
        return database.replace(f":{self._cluster.port}/", f":{self.port}/")


class S3(_Daemon):
    bucket = "keepfs"

    def __init__(self):
        weed = os.environ.get("KEEPFS_TEST_WEED") or shutil.which("weed")
        self._weed = need("SeaweedFS: put `weed` on PATH, or name it in KEEPFS_TEST_WEED", weed)
        super().__init__()
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
            os.environ.pop(name, None)
        os.environ.update(S3_ENVIRONMENT)
        names = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        key = {"accessKey": S3_ENVIRONMENT["AWS_ACCESS_KEY_ID"], "secretKey": S3_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "tests", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.start()

    def start(self):
        from botocore.exceptions import BotoCoreError, ClientError

        options = {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": self.folder, **self._ports}
        options |= {"master.telemetry": "false", "master.peers": "none", "master.volumeSizeLimitMB": 1024}
        options |= {"volume.max": 64, "volume.minFreeSpace": "100MiB", "s3.config": "s3.json", "s3.port.iceberg": 0}
        options |= {f"{part}.localSocket": self.folder / f"{part}.sock" for part in ("filer", "s3")}
        command = [self._weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        self._run(command, functools.partial(self._write, self.client()), (BotoCoreError, ClientError))

    def stop(self):
        super().stop()
        for name, port in self._ports.items():  # no option moves these
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def client(self):
        import boto3
        from botocore.config import Config

        config = Config(retries={"total_max_attempts": 1})
        return boto3.Session().client("s3", endpoint_url=self.endpoint, config=config)

    def new_prefix(self):
        return f"s3://{self.bucket}/{secrets.token_hex(8)}?endpoint={self.endpoint}"

    def _write(self, client):
        if not client.list_buckets().get("Buckets"):
            client.create_bucket(Bucket=self.bucket)
        for _ in range(2):  # once it has any data, it stalls writes until it is 15 seconds old
            client.put_object(Bucket=self.bucket, Key="ready", Body=b"ready" * 1000)


def _postgres_programs():
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for folder in (os.environ.get("KEEPFS_TEST_POSTGRES_BIN"), on_path and Path(on_path).resolve().parent, *debian):
        if folder and Path(folder, "postgres").exists():
            return Path(folder)
    return None
