"""The process that works on a mount while faults strike. It reads steps as JSON, and prints how far it is.

`done N`: the first N steps have returned. `synced N`: they are durable. `failed N ERRNO`: the next one failed.
"""

import errno
import json
import os
import random
import sys
import threading
import time


def bytes_of(seed, size):
    return random.Random(seed).randbytes(size)


class Load:
    def __init__(self):
        self.done = 0
        self._root = os.open(".", os.O_RDONLY)

    def run(self, steps, sync_seconds):
        """Another thread syncs too, so that batches are cut at any point, and steps race their upload."""
        if sync_seconds:
            threading.Thread(target=self._sync_every, args=(sync_seconds,), daemon=True).start()
        for name, *arguments in steps:
            try:
                (getattr(self, name, None) or getattr(os, name))(*arguments)
            except OSError as error:
                _say("failed", self.done, error.errno)
                return
            self.done += 1
            _say("done", self.done)

    def create(self, path):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))

    def write(self, path, offset, seed, size):
        data, descriptor = bytes_of(seed, size), os.open(path, os.O_WRONLY)
        while data:
            written = os.pwrite(descriptor, data, offset)
            data, offset = data[written:], offset + written
        os.close(descriptor)

    def hold(self, path):
        os.open(path, os.O_RDONLY)

    def pause(self, seconds):
        time.sleep(seconds)

    def fsync(self, path=None):
        done = self.done
        try:
            os.fsync(os.open(path, os.O_RDONLY) if path else self._root)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            _say("full", done)
        else:
            _say("synced", done)

    def _sync_every(self, seconds):
        try:
            while True:
                time.sleep(seconds)
                self.fsync()
        except OSError:
            return


def _say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    Load().run(**json.load(sys.stdin))
    os._exit(0)
