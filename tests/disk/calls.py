"""System calls to compare. Each runs in the folder under test, and is given that folder's open files by slot."""

import ctypes
import mmap
import os
import random
import socket
from contextlib import closing, contextmanager

NO_REPLACE, EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 1, 2, 16
NOW, OMIT = (0, (1 << 30) - 1), (0, (1 << 30) - 2)
_HERE, _NO_FOLLOW, _FOLLOW = -100, 0x100, 0x400
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _target(files, target):
    """A path, or the slot of an open file. An empty slot gives a descriptor that is not open."""
    return files.get(target, 1 << 20) if isinstance(target, int) else target


@contextmanager
def _opened(files, target, flags):
    if isinstance(target, int):
        yield _target(files, target)
        return
    descriptor = os.open(target, flags | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(files, path, flags, mode=0o666, slot=None):
    descriptor = os.open(path, flags | os.O_NONBLOCK, mode)
    if slot is None:
        os.close(descriptor)
    else:
        close(files, slot)
        files[slot] = descriptor


def close(files, slot):
    if slot in files:
        os.close(files.pop(slot))


def mkdir(_, path, mode=0o777):
    os.mkdir(path, mode)


def mkfifo(_, path, mode=0o666):
    os.mkfifo(path, mode)


def mknod(_, path, mode, major=0, minor=0):
    os.mknod(path, mode, os.makedev(major, minor))


def bind(_, path):
    with closing(socket.socket(socket.AF_UNIX)) as listener:
        listener.bind(path)


def symlink(_, path, target="nowhere"):
    os.symlink(target, path)


def readlink(_, path):
    return os.readlink(path)


def link(files, target, path):
    if isinstance(target, int):
        _checked(_libc.linkat(_HERE, b"/proc/self/fd/%d" % _target(files, target), _HERE, os.fsencode(path), _FOLLOW))
    else:
        os.link(target, path, follow_symlinks=False)


def unlink(_, path):
    os.unlink(path)


def rmdir(_, path):
    os.rmdir(path)


def rename(_, path, new_path, flags=0):
    _checked(_libc.renameat2(_HERE, os.fsencode(path), _HERE, os.fsencode(new_path), flags))


def mkdir_in(files, slot, name):
    os.mkdir(name, dir_fd=_target(files, slot))


def listdir(files, target):
    with os.scandir(_target(files, target)) as entries:
        return sorted((entry.name, entry.is_dir(follow_symlinks=False), entry.is_symlink()) for entry in entries)


def access(_, path, mode):
    return os.access(path, mode)


def chmod(files, target, mode):
    os.chmod(_target(files, target), mode)


def chown(files, target, uid, gid):
    os.chown(_target(files, target), uid, gid)


def lchown(_, path, uid, gid):
    os.lchown(path, uid, gid)


def utimens(files, target, atime, mtime, follow=True):
    """Each time is (seconds, nanoseconds)."""
    times = (ctypes.c_long * 4)(*atime, *mtime)
    if isinstance(target, int):
        _checked(_libc.futimens(_target(files, target), times))
    else:
        _checked(_libc.utimensat(_HERE, os.fsencode(target), times, 0 if follow else _NO_FOLLOW))


def truncate(files, target, size):
    os.truncate(_target(files, target), size)


def write(files, target, offset, size):
    with _opened(files, target, os.O_WRONLY) as descriptor:
        return os.pwrite(descriptor, random.Random(offset + size).randbytes(size), offset)


def write_mapped(files, target, offset, size):
    with _opened(files, target, os.O_RDWR) as descriptor:
        if offset + size <= os.fstat(descriptor).st_size:
            with mmap.mmap(descriptor, offset + size) as mapped:
                mapped[offset:] = random.Random(size).randbytes(size)
                mapped.flush()


def read(files, target, offset, size):
    with _opened(files, target, os.O_RDONLY) as descriptor:
        return os.pread(descriptor, size, offset)


def seek(files, target, offset, whence):
    with _opened(files, target, os.O_RDONLY) as descriptor:
        return os.lseek(descriptor, offset, whence)


def fallocate(files, target, mode, offset, size):
    with _opened(files, target, os.O_WRONLY) as descriptor:
        _checked(_libc.fallocate(descriptor, mode, ctypes.c_long(offset), ctypes.c_long(size)))


def copy_range(files, target, source, offset, source_offset, size):
    with _opened(files, source, os.O_RDONLY) as reading, _opened(files, target, os.O_WRONLY) as writing:
        done = 0
        while done < size and (more := os.copy_file_range(reading, writing, size - done, source_offset, offset)):
            done, offset, source_offset = done + more, offset + more, source_offset + more
        return done


def fsync(files, target):
    with _opened(files, target, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


def setxattr(files, target, name, value, flags=0):
    os.setxattr(_target(files, target), name, value, flags)


def getxattr(files, target, name):
    return os.getxattr(_target(files, target), name)


def listxattr(files, target):
    return sorted(os.listxattr(_target(files, target)))


def removexattr(files, target, name):
    os.removexattr(_target(files, target), name)
