"""A small process that sends the notices on which the kernel may block. It runs this file, which imports no keepfs.

To drop a page, the kernel waits for the requests on it, and no signal ends that wait. If the waiting thread were the
mount's, a kill would leave it holding the device open, with nobody to answer, and every user of the mount would hang.

The courier has a clone of the device instead. When the mount dies, the kernel fails the requests that it had read, and
the courier fails the others until its notices are through.
"""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

_CLONE = 0x8004E500  # FUSE_DEV_IOC_CLONE
_REQUEST_BYTES = 2 << 20


class Courier:
    """The mount's side. The process starts with the first notice, and ends with the mount."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def send(self, notice: bytes) -> None:
        """Write a notice to the device, and wait until the kernel has acted on it."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._lock:
                if not self._running or self._running[0].poll() is not None:
                    self._running = self._start()
                socket.send_fds(self._running[1], [notice], [theirs.fileno()])
            if not ours.recv(1):
                raise OSError(errno.EIO, "The process that has the kernel write back mapped pages has ended.")

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        with open("/dev/fuse", "r+b", 0) as clone:
            fcntl.ioctl(clone, _CLONE, struct.pack("=I", self._device))
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                command = [sys.executable, "-IS", __file__]
                child = subprocess.Popen(command, stdin=theirs.fileno(), stdout=clone, cwd="/", start_new_session=True)
        return child, ours


def _serve(mount: socket.socket, device: int) -> None:
    while (received := socket.recv_fds(mount, 1024, 1))[0]:
        threading.Thread(target=_deliver, args=(device, received[0], received[1][0])).start()
    threading.Thread(target=_refuse_requests, args=(device,), daemon=True).start()


def _deliver(device: int, notice: bytes, sender: int) -> None:
    with suppress(OSError):  # the kernel has forgotten the inode, or the disk is unmounted
        os.write(device, notice)
    with suppress(OSError), socket.socket(fileno=sender) as waiting:
        waiting.send(b".")


def _refuse_requests(device: int) -> None:
    with suppress(OSError):
        while True:
            (unique,) = struct.unpack_from("=8xQ", os.read(device, _REQUEST_BYTES))
            with suppress(OSError):  # some requests take no reply
                os.write(device, struct.pack("=IiQ", 16, -errno.ENOTCONN, unique))


if __name__ == "__main__":
    _serve(socket.socket(fileno=0), 1)
