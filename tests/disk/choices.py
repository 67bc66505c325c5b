"""Random calls, which mostly name what exists. No path or link has `..` or starts at `/`, so none leaves the folder."""

import os
import random
import stat

from disk import calls
from disk.calls import EXCHANGE, KEEP_SIZE, NO_REPLACE, NOW, OMIT, PUNCH_HOLE, ZERO_RANGE
from disk.twins import ROOT, User

USERS = [ROOT, ROOT, User(1001, 2001), User(1002, 2002, (2001, 2003)), User(1003, 2003, (2002,))]
_UIDS, _GIDS = [-1, -1, 0, 1001, 1002, 1003, (1 << 32) - 2], [-1, -1, 0, 2001, 2002, 2003, (1 << 32) - 2]
_NAMES = ["a", "b", "c", "d", "e", "é \n\udcff", "n" * 255]
_LINK_TARGETS = [".", "a", "b", "c", "a/b", "d/", "", "n" * 256, "./" * 2047 + "a", "./" * 2048]
_TYPES = [stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK, stat.S_IFDIR, stat.S_IFLNK, 0]
_FLAGS = [os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_NOATIME]
_FLAGS += [os.O_SYNC, os.O_PATH]
_TIMES = [NOW, NOW, OMIT, OMIT, (0, 0), (-1, 999_999_999), (1 - (1 << 31), 5), (10**9, 123_456_789), (1 << 31, 1)]
_TIMES += [(1 << 32, 0), (1 << 33, 999_999_999), (1, 10**9), (1, -1)]
_XATTRS = ["user.a", "user.a", "user.b", "trusted.a", "security.a", "user.", "other.a", "user." + "n" * 250]
_XATTRS += ["user." + "n" * 251, "system.a", "trusted."]
_FALLOCATE = [0, KEEP_SIZE, PUNCH_HOLE | KEEP_SIZE, PUNCH_HOLE | KEEP_SIZE, PUNCH_HOLE]
_SLOTS, _CROWD = 4, 25


class Choices:
    def __init__(self, twins, seed):
        self._twins, self._random = twins, random.Random(seed)
        self._pick = self._random.choice
        table = [*self._on_names(), *self._on_attributes(), *self._on_bytes()]
        if twins.oracle.has_xattrs:
            table += self._on_xattrs()
        self._table = [(call, arguments) for weight, call, arguments in table for _ in range(weight)]

    def next(self):
        """Choose a user, a call and its arguments."""
        if len(self._twins.seen) > _CROWD and self._chance(0.3):
            return ROOT, self._pick([calls.unlink, calls.rmdir]), self._old()
        call, choose = self._pick(self._table)
        user, arguments = self._pick(USERS)._replace(umask=self._pick([0, 0, 0, 0o022, 0o077, 0o751])), choose()
        return ROOT if self._is_known_to_differ(user, call, arguments) else user, call, *arguments

    def _is_known_to_differ(self, user, call, arguments):
        """The two cases of docs/posix.md in which a call that ext4 refuses clears setuid or setgid."""
        if not (found := self._twins.local_stat(arguments[0], follow=call is not calls.lchown)):
            return False
        if call in (calls.chown, calls.lchown) and arguments[1:] == (-1, -1):
            is_stranger = user.uid != found.st_uid and found.st_gid not in (user.gid, *user.groups)
            return is_stranger and found.st_mode & 0o6010 == stat.S_ISGID and not stat.S_ISDIR(found.st_mode)
        return call in (calls.write, calls.fallocate) and arguments[-2] >= 1 << 44 and found.st_mode & 0o6000

    def _on_names(self):
        pick, new, old, mode = self._pick, self._new, self._old, self._mode
        return [
            (5, calls.mkdir, lambda: (new(), mode())),
            (5, calls.open_file, lambda: (new(), os.O_CREAT | os.O_RDWR, mode(), self._slot())),
            (5, calls.open_file, lambda: (pick([new, old, old])(), self._flags(), mode(), self._slot())),
            (1, calls.open_file, lambda: (self._folder(), os.O_RDONLY, 0, self._slot())),
            (1, calls.open_file, lambda: (self._folder(), os.O_TMPFILE | os.O_RDWR, mode(), self._slot())),
            (1, calls.close, lambda: (self._slot(),)),
            (3, calls.mknod, lambda: (new(), pick(_TYPES) | mode(), pick([0, 1, 4095]), pick([1, 256, (1 << 20) - 1]))),
            (1, calls.bind, lambda: (new(),)),
            (2, calls.symlink, lambda: (new(), pick(_LINK_TARGETS))),
            (1, calls.readlink, lambda: (old(),)),
            (4, calls.link, lambda: (self._any(), new())),
            (4, calls.unlink, lambda: (old(),)),
            (3, calls.rmdir, lambda: (pick([old, self._folder])(),)),
            (9, calls.rename, lambda: (old(), pick([new, old])(), pick([0, 0, 0, NO_REPLACE, EXCHANGE, EXCHANGE, 3]))),
            (1, calls.mkdir_in, lambda: (self._slot(), pick(_NAMES[:5]))),
            (2, calls.listdir, lambda: (pick([self._folder, self._slot])(),)),
        ]

    def _on_attributes(self):
        pick = self._pick
        return [
            (7, calls.chmod, lambda: (self._any(), self._mode())),
            (5, calls.chown, lambda: (self._any(), pick(_UIDS), pick(_GIDS))),
            (2, calls.lchown, lambda: (self._old(), pick(_UIDS), pick(_GIDS))),
            (5, calls.utimens, lambda: (self._any(), pick(_TIMES), pick(_TIMES), self._chance(0.5))),
            (1, calls.access, lambda: (self._old(), self._random.randrange(8))),
        ]

    def _on_bytes(self):
        pick, file, offset, size = self._pick, self._file, self._offset, self._size
        is_ext4 = self._twins.oracle.is_ext4
        modes = [*_FALLOCATE, ZERO_RANGE, ZERO_RANGE | KEEP_SIZE] if is_ext4 else _FALLOCATE
        too_far = [1 << 44, 1 << 62] if is_ext4 else []
        return [
            (10, calls.write, lambda: (file(), offset(), size())),
            (1, calls.write, lambda: (file(), pick([-1, *too_far]), size())),
            (1, calls.write_mapped, lambda: (file(), pick([0, 4090, 100_000]), pick([1, 10, 9000]))),
            (4, calls.read, lambda: (file(), offset(), size())),
            (5, calls.truncate, lambda: (pick([file, file, self._any])(), offset())),
            (1, calls.truncate, lambda: (file(), pick([-1, 0, *(far + 1 for far in too_far)]))),
            (4, calls.fallocate, lambda: (file(), pick(modes), pick([offset()] * 9 + too_far), size())),
            (3, calls.seek, lambda: (file(), pick([offset()] * 9 + [-1]), pick([os.SEEK_DATA, os.SEEK_HOLE]))),
            (
                3,
                calls.copy_range,
                lambda: (file(), file(), *pick([(0, 0), (offset(), offset())]), pick([size(), 1 << 20])),
            ),
            (1, calls.fsync, lambda: (self._any(),)),
        ]

    def _on_xattrs(self):
        pick, target = self._pick, self._any
        return [
            (
                5,
                calls.setxattr,
                lambda: (target(), pick(_XATTRS), pick([b"", b"\0v", b"v" * 200]), pick([0, 0, 1, 2, 3])),
            ),
            (1, calls.getxattr, lambda: (target(), pick(_XATTRS))),
            (1, calls.listxattr, lambda: (target(),)),
            (2, calls.removexattr, lambda: (target(), pick(_XATTRS))),
        ]

    def _chance(self, share):
        return self._random.random() < share

    def _among(self, is_wanted):
        found = [target for target, (local, _) in self._twins.seen.items() if is_wanted(target, local.st_mode)]
        return self._pick(found or ["a"])

    def _folder(self):
        return self._among(lambda target, mode: isinstance(target, str) and stat.S_ISDIR(mode) and len(target) < 600)

    def _file(self):
        return self._among(lambda _, mode: stat.S_ISREG(mode))

    def _any(self):
        return self._among(lambda *_: True) if self._chance(0.8) else self._old()

    def _old(self):
        path = self._among(lambda target, _: isinstance(target, str) and target != ".")
        return self._odd(path) if self._chance(0.1) else path

    def _new(self):
        path = f"{self._folder()}/{self._pick(_NAMES)}"
        return self._odd(path) if self._chance(0.1) else path

    def _odd(self, path):
        """A variation of the path that is malformed, or at a length limit."""
        padded = ["./" + "/" * (length - 2 - len(os.fsencode(path))) + path for length in (4095, 4096)]
        return self._pick(
            [f"{path}/", f"{path}/.", f"{path}/a", f"{path}/{'n' * 256}", f"{path}/{'n' * 2000}", "", *padded]
        )

    def _slot(self):
        return self._random.randrange(_SLOTS)

    def _flags(self):
        extra = self._random.sample(_FLAGS, self._random.randrange(4))
        return self._pick([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR]) | sum(set(extra))

    def _mode(self):
        special = self._pick([0, 0, 0, 0o1000, 0o2000, 0o2000, 0o4000, 0o6000, 0o7000])
        return special | self._pick([0o777, 0o777, 0o777, 0o666, 0o775, 0o755, self._random.randrange(0o1000)])

    def _offset(self):
        base = self._pick([0, 0, 0, 0, 4096, 8192, 200_000, 64 << 20, 1 << 31, 1 << 32, 1 << 43])
        return max(0, base + self._pick([0, 0, -1, 1, self._random.randrange(-9000, 9000)]))

    def _size(self):
        return self._pick([0, 1, 100, 4096, 5000, 20_000, self._random.randrange(400_000)])
