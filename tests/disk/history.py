"""Random steps for a load, the trees that they pass through, and which of those a disk is in.

A tree maps each path to its bytes, or to None for a folder.
"""

import os
from itertools import takewhile

from disk.load import bytes_of

_SIZES = (1, 90, 700, 4096, 5000, 20_000, 70_000, 300_000, 700_000)
_SIZE_WEIGHTS = (2, 6, 6, 3, 4, 3, 2, 1, 0.5)
_MOST_FILES, _MOST_FOLDERS, _LARGE_BYTES = 14, 4, 1_200_000


class History:
    def __init__(self, tree, chance, length):
        self._chance = chance
        self.steps, self.trees = [], [tree]
        kinds = {self._append: 6, self._overwrite: 3, self._replace: 3, self._new: 2, self._remove: 2}
        kinds |= {self._move: 2, self._truncate: 1, self._folder: 1, self._fsync: 2, self._pause: 2}
        while len(self.steps) < length:
            files = self._paths(bytes)
            kind = chance.choices(list(kinds), list(kinds.values()))[0] if len(files) > 2 else self._new
            kind(chance.choice(files) if files else None)

    def position_of(self, tree, first, last):
        """The highest number of steps, from `first` to `last`, that gives this tree, or None.

        The write that follows those steps may be there in part.
        """
        for count in range(min(last, len(self.steps)), first - 1, -1):
            if tree == self.trees[count] or (count < last and self._is_within_write(tree, count)):
                return count
        return None

    def _is_within_write(self, tree, count):
        if count == len(self.steps) or self.steps[count][0] != "write":
            return False
        _, path, offset, seed, size = self.steps[count]
        pairs = zip((tree.get(path) or b"")[offset:], bytes_of(seed, size), strict=False)
        begun = bytes(found for found, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return bool(begun) and tree == self.trees[count] | {path: _written(self.trees[count][path], offset, begun)}

    def _paths(self, kind):
        return sorted(path for path, data in self.trees[-1].items() if isinstance(data, kind))

    def _free_path(self, folders=None):
        folders = self._paths(type(None)) if folders is None else folders
        return os.path.join(self._chance.choice(["", *folders]), f"{self._chance.getrandbits(40):x}")

    def _step(self, *step, put=(), drop=()):
        self.steps.append(step)
        self.trees.append({path: data for path, data in self.trees[-1].items() if path not in drop} | dict(put))

    def _write(self, path, offset):
        # Few seeds, so that some chunks come again after they were removed.
        seed, size = self._chance.randrange(40), self._chance.choices(_SIZES, _SIZE_WEIGHTS)[0]
        data = _written(self.trees[-1][path], offset, bytes_of(seed, size))
        self._step("write", path, offset, seed, size, put={path: data})

    def _rename(self, path, new):
        inside = {old: data for old, data in self.trees[-1].items() if f"{old}/".startswith(f"{path}/")}
        self._step("rename", path, new, put={new + old[len(path) :]: data for old, data in inside.items()}, drop=inside)

    def _append(self, path):
        if len(self.trees[-1][path]) > _LARGE_BYTES:
            self._truncate(path)
        for _ in range(self._chance.randint(1, 3)):
            self._write(path, len(self.trees[-1][path]))

    def _overwrite(self, path):
        self._write(path, self._chance.randrange(len(self.trees[-1][path]) + 10_000))

    def _truncate(self, path):
        data = self.trees[-1][path]
        size = self._chance.randrange(len(data) + 5000)
        self._step("truncate", path, size, put={path: data[:size].ljust(size, b"\0")})

    def _new(self, other):
        if len(self._paths(bytes)) >= _MOST_FILES:
            self._remove(other)
        path = self._free_path()
        self._step("create", path, put={path: b""})
        self._write(path, 0)

    def _replace(self, path):
        draft = self._free_path()
        self._step("create", draft, put={draft: b""})
        self._write(draft, 0)
        if self._chance.random() < 0.3:
            self._fsync(draft)
        self._rename(draft, path)

    def _remove(self, path):
        if self._chance.random() < 0.3:
            self._step("hold", path)
        self._step("unlink", path, drop=[path])

    def _move(self, path):
        others = [other for other in self._paths(bytes) if other != path]
        self._rename(path, self._chance.choice([self._free_path(), self._chance.choice(others)]))

    def _folder(self, _):
        folders = self._paths(type(None))
        if len(folders) < _MOST_FOLDERS:
            path = self._free_path()
            self._step("mkdir", path, put={path: None})
            return
        folder = folders[len(self.steps) % len(folders)]
        if any(path.startswith(f"{folder}/") for path in self.trees[-1]):
            self._rename(folder, self._free_path([one for one in folders if not f"{one}/".startswith(f"{folder}/")]))
        else:
            self._step("rmdir", folder, drop=[folder])

    def _fsync(self, path):
        self._step("fsync", path)

    def _pause(self, _):
        """Mostly a short pause. A long one gives the mount time to send without an fsync."""
        self._step("pause", 0.6 if self._chance.random() < 0.04 else self._chance.random() / 50)


def _written(old, offset, data):
    return old[:offset].ljust(offset, b"\0") + data + old[offset + len(data) :]
