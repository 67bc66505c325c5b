"""nginx on a loopback port, ending TLS in front of a server, as docs/server.md says to set it up."""

import shutil
import socket
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from backends import free_ports
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from mounts import until
from support import need

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {
        listen 127.0.0.1:%(port)d ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        client_max_body_size 64m;
        location / {
            proxy_pass %(upstream)s;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }
    }
}
"""


def find_nginx():
    return need("nginx", shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"))


@contextmanager
def tls_proxy(folder, upstream):
    """Yields the proxy's URL. Its certificate, which is its own authority, is `cert.pem` in the folder."""
    (port,) = free_ports(1)
    _write_certificate(folder)
    (folder / "nginx.conf").write_text(_CONFIG % {"port": port, "upstream": upstream})

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([find_nginx(), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(is_listening)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


def _write_certificate(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=proxy")
    now = datetime.now(UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
