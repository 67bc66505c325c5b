"""The values that the fixtures were made with. The archives are never remade, so none of these may change."""

import hashlib
import tarfile
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")
ADMIN_TOKEN = "a-test-token-that-guards-nothing"
ENCRYPTION_KEY = "a-test-key-that-protects-nothing-at-all"
SERVERS = {"server-plain": {}, "server-encrypted": {"encryption_key": ENCRYPTION_KEY}}

LOG = b"".join(b"%06d %s\n" % (number, b"all is well " * 20) for number in range(2400))
"""A file of several chunks, which compress."""
NOISE = hashlib.shake_128(b"noise").digest(2000)
"""A file of one chunk, which does not compress."""
HOLE_BYTES = 70 << 20
"""The size of a hole that reaches past the first page of a file's extents."""


def unpacked(name, folder, generation=1):
    """Unpacks a fixture into `folder`, and returns the folder.

    Fixtures are archives because git would drop files that a store's own .gitignore names, and may change line ends.
    """
    with tarfile.open(FIXTURES / str(generation) / f"{name}.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        archive.extractall(folder)
    return Path(folder)
