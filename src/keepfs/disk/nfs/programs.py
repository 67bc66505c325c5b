"""The two programs, MOUNT and NFS: which procedure a call names, and what holds for all of them."""

from __future__ import annotations

import errno
import stat
from collections.abc import Callable
from enum import Flag, auto
from functools import partial
from typing import NamedTuple

from keepfs.disk.core.waits import failure
from keepfs.disk.nfs import rpc
from keepfs.disk.nfs.procedures import Context, FileProcedures, Listing, NameProcedures, is_unstable
from keepfs.disk.nfs.rpc import NO, Call, GarbageError, Reader, Status, StatusError, User, status_of, words
from keepfs.wire.messages import ROOT, Inode

_NFS = 100003
_MOUNT = 100005
_VERSION = 3
_WRITE = 7
_NULL, _MNT, _DUMP, _UMNT, _UMNTALL, _EXPORT = range(6)
_MOUNT_ANSWERS = {_NULL: b"", _DUMP: NO, _UMNT: b"", _UMNTALL: b"", _EXPORT: NO}  # both lists are always empty
_MOUNT_STATUSES = (Status.ENOENT, Status.EACCES, Status.ENOTDIR, Status.EINVAL, Status.ENAMETOOLONG)
_PATH_BYTES = 1024


class Trait(Flag):
    """How a procedure must be treated."""

    PLAIN = 0
    PUBLIC = auto()
    """Any holder of a handle may call it. It shows no name or byte, and a kernel needs it to mount, or for `df`."""
    CHANGES = auto()
    """It changes the disk, so a repeated call must not run it again."""
    DURABLE = auto()
    """Its reply waits until the server has everything. Clients rely on this: an fsync of a folder sends no call."""
    FREES = auto()
    """It frees space, so it succeeds even while the server has no room for the waiting changes."""


class Job(NamedTuple):
    """A call that has shown a valid handle or the export's path, ready to run."""

    run: Callable[[], bytes]
    """Runs under the volume's lock, and returns the whole reply."""
    failed: Callable[[Exception], bytes]
    """Returns the reply for an error."""
    traits: Trait


class _Procedure(NamedTuple):
    run: Callable[[User, Inode, Reader], bytes]
    traits: Trait = Trait.PLAIN
    on_failure: str = "a"
    """What follows a failure's status, in order: `a` for the first argument's attributes, `-` for any left out."""


class Programs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._names = NameProcedures(context)
        files = FileProcedures(context)
        names = self._names
        listing = Listing(context)
        change = Trait.CHANGES | Trait.DURABLE
        self._procedures = {
            1: _Procedure(files.getattr, Trait.PUBLIC, ""),
            2: _Procedure(files.setattr, change, "-a"),
            3: _Procedure(names.lookup),
            4: _Procedure(files.access, Trait.PUBLIC),
            5: _Procedure(files.readlink),
            6: _Procedure(files.read),
            _WRITE: _Procedure(files.write, change, "-a"),
            8: _Procedure(names.create, change, "-a"),
            9: _Procedure(names.mkdir, change, "-a"),
            10: _Procedure(names.symlink, change, "-a"),
            11: _Procedure(names.mknod, change, "-a"),
            12: _Procedure(names.remove, change | Trait.FREES, "-a"),
            13: _Procedure(names.rmdir, change | Trait.FREES, "-a"),
            14: _Procedure(names.rename, change, "-a--"),
            15: _Procedure(names.link, change, "a--"),
            16: _Procedure(listing.readdir),
            17: _Procedure(listing.readdirplus),
            18: _Procedure(files.fsstat, Trait.PUBLIC),
            19: _Procedure(files.fsinfo, Trait.PUBLIC),
            20: _Procedure(files.pathconf, Trait.PUBLIC),
            21: _Procedure(files.commit, Trait.DURABLE, "-a"),
        }

    def route(self, call: Call) -> bytes | Job:
        """Return the job that answers a call, or the reply itself if it needs nothing of the disk."""
        if call.program not in (_NFS, _MOUNT):
            return rpc.accepted(call, outcome=rpc.PROGRAM_UNAVAILABLE)
        if call.version != _VERSION:
            return rpc.accepted(call, words(_VERSION, _VERSION), rpc.PROGRAM_MISMATCH)
        try:
            if call.program == _NFS and call.procedure in self._procedures:
                return self._nfs_job(call, self._procedures[call.procedure])
            if call.program == _MOUNT and call.procedure == _MNT:
                return self._mount_job(call)
        except GarbageError:
            return rpc.accepted(call, outcome=rpc.GARBAGE_ARGUMENTS)
        if call.procedure in _MOUNT_ANSWERS:
            return rpc.accepted(call, _MOUNT_ANSWERS[call.procedure])
        return rpc.accepted(call, outcome=rpc.PROCEDURE_UNAVAILABLE)

    def _nfs_job(self, call: Call, procedure: _Procedure) -> bytes | Job:
        context = self._context
        reader = Reader(call.arguments)
        traits = procedure.traits
        try:
            number = context.export.read_handle(reader)
            if Trait.PUBLIC not in traits and (context.export.is_on_trial or not context.permissions.admits(call.user)):
                raise StatusError(Status.EACCES)
        except StatusError as error:
            return rpc.accepted(call, words(error.status) + NO * len(procedure.on_failure))
        if call.procedure == _WRITE and is_unstable(call.arguments):
            traits &= ~Trait.DURABLE

        def run() -> bytes:
            if Trait.CHANGES in traits and not context.volume.is_writable:
                raise failure(errno.EROFS)
            results = procedure.run(call.user, context.files.stat(number), Reader(reader.rest))
            return rpc.accepted(call, words(Status.OK) + results)

        return Job(run, partial(self._nfs_failure, call, procedure, number), traits)

    def _nfs_failure(self, call: Call, procedure: _Procedure, number: int, error: Exception) -> bytes:
        if isinstance(error, GarbageError):
            return rpc.accepted(call, outcome=rpc.GARBAGE_ARGUMENTS)
        with self._context.volume.lock:
            after = self._context.after(self._context.at_hand(number))
        parts = (after if part == "a" else NO for part in procedure.on_failure)
        return rpc.accepted(call, words(status_of(error)) + b"".join(parts))

    def _mount_job(self, call: Call) -> bytes | Job:
        """Route MNT. Its path may go on below the export, since libnfs mounts the folder of the file that it wants."""
        context = self._context
        path = Reader(call.arguments).opaque(_PATH_BYTES)

        def failed(error: Exception) -> bytes:
            status = status_of(error)
            return rpc.accepted(call, words(status if status in _MOUNT_STATUSES else Status.EIO))

        def run() -> bytes:
            inode = context.files.stat(ROOT)
            for name in names:
                if not (child := self._names.child(call.user, inode, name)):
                    raise failure(errno.ENOENT)
                inode = child
            if not stat.S_ISDIR(inode.mode):
                raise failure(errno.ENOTDIR)
            return rpc.accepted(call, words(Status.OK) + context.export.handle(inode.number) + words(1, rpc.AUTH_SYS))

        try:
            with context.volume.lock:  # of two calls at once, one gets the ticket
                names = context.export.admit(path)
        except OSError as error:
            return failed(error)
        return Job(run, failed, Trait.PLAIN)
