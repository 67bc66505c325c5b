"""The least that a sandbox does: enroll with a key of its own, and ask the data plane one thing at a time."""

import secrets
import socket
import ssl
import tempfile
from contextlib import nullcontext
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from keepfs.disk.control import enroll
from keepfs.server.certificates import key_pem
from keepfs.wire import messages as wire


def csr_for(key=None, *extensions):
    draft = x509.CertificateSigningRequestBuilder().subject_name(x509.Name.from_rfc4514_string("CN=asked-for"))
    for extension in extensions:
        draft = draft.add_extension(extension, critical=False)
    request = draft.sign(key or ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM).decode()


class Client:
    """Each request goes over a new connection, or within `with` over one that is kept."""

    def __init__(self, server, agent, **options):
        self.server, self.agent, self.key = server, agent, ec.generate_private_key(ec.SECP256R1())
        self._kept = None
        token = server.mount_env(agent, **options)["KEEPFS_ENROLL_TOKEN"]
        self.reply = enroll(server.url, token, agent, csr_for(self.key))
        self.certificate, self.authorities = self.reply["certificate"], self.reply["authorities"]

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_verify_locations(cadata=self.authorities)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "pem")).write_bytes(self.certificate.encode() + key_pem(self.key))
            context.load_cert_chain(path)
        return context

    def connect(self, server=None, context=None):
        port = int((server or self.server).data_address.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), 60) as plain:
            return (context or self.context()).wrap_socket(plain, server_hostname=wire.SERVER_NAME)

    def ask(self, request, server=None):
        with nullcontext(self._kept) if self._kept else self.connect(server) as connection:
            return ask(connection, request)

    def acquire(self, session=b"s" * 16, **options):
        self.session, self.number = session, 0
        self.fence = self.ask(wire.Acquire(session, "a test", **options)).fence
        return self

    def commit(self, changes, sent=(), **options):
        self.number += 1
        return self.ask(wire.Commit(self.session, self.fence, self.number, changes, list(sent), **options))

    def state(self):
        return self.ask(wire.Stat(wire.ROOT)), self.ask(wire.List(wire.ROOT)), self.ask(wire.Ping()).used

    def is_admitted(self, server=None):
        try:
            return isinstance(self.ask(wire.Ping(), server), wire.Status)
        except OSError:
            return False

    def renew(self, server=None):
        reply = self.ask(wire.Renew(csr_for(self.key)), server)
        self.certificate, self.authorities = reply.certificate, reply.authorities

    def add_file(self):
        """Gives what the disk then holds."""
        with self:
            self.acquire(secrets.token_bytes(16), take_over=True)
            root = self.ask(wire.Stat(wire.ROOT)).inodes[0]
            root.size += 1
            new = wire.Inode(self.ask(wire.Ping()).next_inode, 0o100644, links=1)
            entry = wire.Entry(wire.ROOT, b"%d" % new.number, new.number)
            return self.commit(wire.Changes([root, new], entries=[entry])).used

    def __enter__(self):
        self._kept = self.connect()
        return self

    def __exit__(self, *_):
        self._kept.close()
        self._kept = None


def ask(connection, request):
    connection.sendall(wire.framed(request))
    return wire.read_reply(connection)
