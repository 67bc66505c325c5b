"""NFS's own numbers for what went wrong. They are not this machine's errno values."""

from __future__ import annotations

import errno
import logging
from enum import IntEnum

from keepfs.disk.waiting import UnreachableError
from keepfs.wire.messages import FailureError

_log = logging.getLogger("keepfs.disk")


class Status(IntEnum):
    OK = 0
    EPERM = 1
    ENOENT = 2
    EIO = 5
    EACCES = 13
    EEXIST = 17
    ENOTDIR = 20
    EISDIR = 21
    EINVAL = 22
    EFBIG = 27
    ENOSPC = 28
    EROFS = 30
    EMLINK = 31
    ENAMETOOLONG = 63
    ENOTEMPTY = 66
    ESTALE = 70
    BAD_HANDLE = 10001
    NOT_SYNC = 10002
    TOO_SMALL = 10005
    SERVER_FAULT = 10006
    BAD_TYPE = 10007
    TRY_LATER = 10008


class StatusError(Exception):
    """For a status that no errno stands for."""

    def __init__(self, status: Status) -> None:
        self.status = status


def status_of(error: Exception) -> Status:
    if isinstance(error, StatusError):
        return error.status
    if isinstance(error, OSError):
        if (status := Status.__members__.get(errno.errorcode.get(error.errno or 0, ""), Status.EIO)) == Status.EIO:
            _log.error("%s", error.strerror or error)
        return status
    if isinstance(error, UnreachableError | FailureError):
        return Status.EIO
    _log.error("An operation failed.", exc_info=error)
    return Status.SERVER_FAULT
