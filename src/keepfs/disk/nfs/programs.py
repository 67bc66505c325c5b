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
from keepfs.disk.nfs.export import Context
from keepfs.disk.nfs.procedures import FileProcedures, Listing, NameProcedures, is_unstable
from keepfs.disk.nfs.rpc import NO, Call, GarbageError, Reader, Status, StatusError, User, status_of, words
from keepfs.wire.messages import ROOT, Inode

_NFS, _MOUNT, _VERSION = 100003, 100005, 3
_WRITE = 7
_NULL, _MNT, _DUMP, _UMNT, _UMNTALL, _EXPORT = range(6)
_MOUNT_ANSWERS = {_NULL: b"", _DUMP: NO, _UMNT: b"", _UMNTALL: b"", _EXPORT: NO}  # both lists are always empty
_MOUNT_STATUSES = (Status.ENOENT, Status.EACCES, Status.ENOTDIR, Status.EINVAL, Status.ENAMETOOLONG)
_PATH_BYTES = 1024


class Trait(Flag):
    PLAIN = 0
    PUBLIC = auto()
    """It shows no name and no byte, and a kernel needs it to mount, or for `df`."""
    CHANGES = auto()
    """It must not run twice."""
    DURABLE = auto()
    """Its reply waits until the server has everything. A client's fsync of a folder sends nothing, and relies on it."""
    FREES = auto()


class Job(NamedTuple):
    """A call that has shown a secret."""

    run: Callable[[], bytes]
    """Under the volume's lock. It gives the whole reply."""
    failed: Callable[[Exception], bytes]
    traits: Trait


class _Procedure(NamedTuple):
    run: Callable[[User, Inode, Reader], bytes]
    traits: Trait = Trait.PLAIN
    on_failure: str = "a"
    """What follows the status: `a` for the attributes of its first argument, `-` for any that are left out."""


class Programs:
    def __init__(self, context: Context) -> None:
        self._context, self._names = context, NameProcedures(context)
        files, names, listing = FileProcedures(context), self._names, Listing(context)
        change = Trait.CHANGES | Trait.DURABLE
        in_order = (
            _Procedure(files.getattr, Trait.PUBLIC, ""),
            _Procedure(files.setattr, change, "-a"),
            _Procedure(names.lookup),
            _Procedure(files.access, Trait.PUBLIC),
            *map(_Procedure, (files.readlink, files.read)),
            *(_Procedure(one, change, "-a") for one in (files.write, names.create, names.mkdir, names.symlink)),
            _Procedure(names.mknod, change, "-a"),
            *(_Procedure(one, change | Trait.FREES, "-a") for one in (names.remove, names.rmdir)),
            _Procedure(names.rename, change, "-a--"),
            _Procedure(names.link, change, "a--"),
            *map(_Procedure, (listing.readdir, listing.readdirplus)),
            *(_Procedure(one, Trait.PUBLIC) for one in (files.fsstat, files.fsinfo, files.pathconf)),
            _Procedure(files.commit, Trait.DURABLE, "-a"),
        )
        self._procedures = dict(enumerate(in_order, 1))

    def route(self, call: Call) -> bytes | Job:
        """The reply itself, if it needs nothing of the disk."""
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
        context, reader, traits = self._context, Reader(call.arguments), procedure.traits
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
        """libnfs mounts the folder that holds the file it wants, so a path may go on below the export."""
        context, path = self._context, Reader(call.arguments).opaque(_PATH_BYTES)

        def failed(error: Exception) -> bytes:
            return rpc.accepted(call, words(status if (status := status_of(error)) in _MOUNT_STATUSES else Status.EIO))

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
