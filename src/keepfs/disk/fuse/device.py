"""Mount, and answer the kernel. One thread answers all that needs no waiting; the rest goes to a pool."""

from __future__ import annotations

import ctypes
import errno
import logging
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from keepfs.disk.attachment import Attachment
from keepfs.disk.core.waits import UnreachableError, Wait
from keepfs.disk.fuse import abi
from keepfs.disk.fuse.abi import Call, Handler, Op, Parts
from keepfs.disk.fuse.courier import Courier
from keepfs.disk.fuse.follower import Follower
from keepfs.disk.fuse.operations import Operations
from keepfs.errors import StorageError
from keepfs.wire.messages import FailureError

_MS_RDONLY = 1
_MS_NOSUID = 2
_MS_NODEV = 4
_MS_NOATIME = 1024
_WAITERS = 1024  # threads, made as needed. A request that must queue for a thread cannot be interrupted
_log = logging.getLogger("keepfs.disk")


def mount(point: str, source: str, *, read_only: bool, allow_other: bool) -> int:
    """Mount a FUSE file system, and return the descriptor to serve. Any user but root needs fusermount."""
    options = ["default_permissions"]
    if allow_other:
        options.append("allow_other")
    if os.geteuid() == 0:
        device = os.open("/dev/fuse", os.O_RDWR)
        given = ",".join([f"fd={device},rootmode=40000,user_id=0,group_id={os.getegid()}", *options])
        flags = _MS_NOSUID | _MS_NODEV | _MS_NOATIME | (_MS_RDONLY if read_only else 0)
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.mount(source.encode(), os.fsencode(point), b"fuse.keepfs", ctypes.c_ulong(flags), given.encode()):
            os.close(device)
            cause = os.strerror(ctypes.get_errno())
            raise StorageError(f"Cannot mount {point}: {cause}. A container needs `--cap-add SYS_ADMIN`.")
        return device
    if not (helper := shutil.which("fusermount3") or shutil.which("fusermount")):
        raise StorageError("A mount by a user other than root needs fusermount3. Run `sudo apt-get install fuse3`.")
    options += [f"fsname={source}", "subtype=keepfs", "noatime", "ro" if read_only else "rw"]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            command = [helper, "-o", ",".join(options), "--", point]
            env = {"_FUSE_COMMFD": str(theirs.fileno())}
            done = subprocess.run(command, env=env, pass_fds=[theirs.fileno()], capture_output=True, check=False)
        if done.returncode or not (received := socket.recv_fds(ours, 1, 1)[1]):
            cause = done.stderr.decode(errors="replace").strip()
            if "determine username" in cause:
                cause += f". Give uid {os.getuid()} a line in /etc/passwd."
            raise StorageError(f"Cannot mount {point}: {cause}")
    os.set_inheritable(received[0], False)
    return received[0]


class Device:
    def __init__(self, descriptor: int, attachment: Attachment) -> None:
        self._descriptor = descriptor
        self._courier = Courier(descriptor)
        self._volume = attachment.volume
        operations = Operations if self._volume.is_writable else Follower
        self._handlers = operations(attachment, self._expire).handlers
        self._journal = attachment.start_journal()
        self._pool = ThreadPoolExecutor(_WAITERS, "keepfs-wait")
        self._waiting: dict[int, bool] = {}  # by request: whether its caller got a signal

    def serve(self) -> None:
        """Answer requests until the disk is unmounted."""
        buffer = bytearray(abi.MOST_BYTES + 8192)
        view = memoryview(buffer)
        buffers = [buffer]
        lock = self._volume.lock
        handlers = self._handlers
        is_traced = _log.isEnabledFor(logging.DEBUG)
        while True:
            try:
                length = os.readv(self._descriptor, buffers)
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.EAGAIN):  # the request was withdrawn
                    continue
                return
            _, op, unique, node, uid, gid, pid = abi.IN_HEADER.unpack_from(buffer)
            call = Call(node, uid, gid, pid, view[abi.IN_HEADER.size : length])
            if is_traced:
                _log.debug("%s %d", Op(op).name if op in handlers else op, node)
            if not (handler := handlers.get(op)):
                self._decline(op, unique, call)
                continue
            try:
                with lock:
                    parts = self._handle(handler, call)
            except Wait as wait:
                self._waiting[unique] = False
                self._pool.submit(self._finish, unique, handler, call._replace(body=memoryview(bytes(call.body))), wait)
            except Exception as error:
                self._reply(unique, (), _errno_of(error))
            else:
                if op != Op.FORGET and op != Op.BATCH_FORGET:
                    self._reply(unique, parts)

    def _handle(self, handler: Handler, call: Call) -> Parts | None:
        try:
            return handler(call)
        finally:
            self._journal.write()

    def _decline(self, op: int, unique: int, call: Call) -> None:
        """Note an interrupt, and answer any other request that has no handler with ENOSYS.

        The kernel remembers ENOSYS, and from then on does the work itself, or does without.
        """
        if op != Op.INTERRUPT:
            self._reply(unique, (), errno.ENOSYS)
        elif (interrupted := abi.U64.unpack_from(call.body)[0]) in self._waiting:
            self._waiting[interrupted] = True

    def _finish(self, unique: int, handler: Handler, call: Call, wait: Wait) -> None:
        """Finish a request that has to wait, on a thread of the pool.

        A signal ends the wait only in an outage, since programs do not expect EINTR from a disk that works.
        """
        is_interrupted = partial(self._waiting.__getitem__, unique)
        try:
            self._reply(
                unique, self._volume.run(partial(self._handle, handler, call), is_unwanted=is_interrupted, wait=wait)
            )
        except Exception as error:
            is_given_up = isinstance(error, UnreachableError) and is_interrupted()
            self._reply(unique, (), errno.EINTR if is_given_up else _errno_of(error))
        finally:
            del self._waiting[unique]

    def _expire(self, number: int, start: int, length: int) -> None:
        """Send the notice that `abi.Expire` describes: a reply to no request, with its kind in place of the error."""
        body = abi.INVAL_INODE_OUT.pack(number, start, length)
        if start != abi.NO_PAGES:
            with suppress(OSError):  # with no courier, as at a limit on processes, the mount takes the risk itself
                return self._courier.send(
                    abi.OUT_HEADER.pack(abi.OUT_HEADER.size + len(body), abi.NOTIFY_INVAL_INODE, 0) + body
                )
        return self._reply(0, (body,), -abi.NOTIFY_INVAL_INODE)

    def _reply(self, unique: int, parts: Parts | None, error: int = 0) -> None:
        parts = parts or ()
        header = abi.OUT_HEADER.pack(abi.OUT_HEADER.size + sum(map(len, parts)), -error, unique)
        with suppress(OSError):  # its caller is gone, or the mount is
            os.writev(self._descriptor, (header, *parts))


def _errno_of(error: Exception) -> int:
    """The errno to answer with. Logs the errors that an errno does not explain."""
    if isinstance(error, OSError) and error.errno:
        if error.errno == errno.EIO:
            _log.error("%s", error.strerror)
        return error.errno
    if not isinstance(error, UnreachableError | FailureError):
        _log.error("An operation failed.", exc_info=error)
    return errno.EIO
