"""The least that a sandbox does: enroll with a key of its own, and ask the data plane one thing at a time."""

import secrets
import socket
import ssl
import tempfile
import time
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from keepfs.disk.control import enroll
from keepfs.server.certificates import key_pem
from keepfs.wire import frames
from keepfs.wire import messages as wire


def csr_for(key=None, *extensions):
    draft = x509.CertificateSigningRequestBuilder().subject_name(x509.Name.from_rfc4514_string("CN=asked-for"))
    for extension in extensions:
        draft = draft.add_extension(extension, critical=False)
    request = draft.sign(key or ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM).decode()


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.05)
    return result


class Sandbox:
    def __init__(self, server, agent, **options):
        self.server, self.key = server, ec.generate_private_key(ec.SECP256R1())
        token = server.mount_env(agent, **options)["KEEPFS_ENROLL_TOKEN"]
        self.reply = enroll(server.url, token, agent, csr_for(self.key))
        self.certificate, self.authorities = self.reply["certificate"], self.reply["authorities"]

    def connect(self, server=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_verify_locations(cadata=self.authorities)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "pem")).write_bytes(self.certificate.encode() + key_pem(self.key))
            context.load_cert_chain(path)
        port = int((server or self.server).data_address.rpartition(":")[2])
        return context.wrap_socket(socket.create_connection(("127.0.0.1", port), 60), server_hostname=wire.SERVER_NAME)

    def ask(self, request, server=None):
        with self.connect(server) as connection:
            return ask(connection, request)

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
        session = secrets.token_bytes(16)
        with self.connect() as connection:
            status = ask(connection, wire.Acquire(session, "a test", take_over=True))
            root = next(one for one in ask(connection, wire.Stat(wire.ROOT)).inodes if one.number == wire.ROOT)
            root.size += 1
            new = wire.Inode(status.next_inode, 0o100644, links=1)
            changes = wire.Changes([root, new], entries=[wire.Entry(wire.ROOT, b"%d" % new.number, new.number)])
            return ask(connection, wire.Commit(session, status.fence, 1, changes)).used


def ask(connection, request):
    connection.sendall(frames.framed(request))
    return frames.read_reply(connection)
