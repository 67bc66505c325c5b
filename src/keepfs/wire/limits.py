"""The limits of a disk and of a message. The server holds every client to them."""

KIB, MIB = 1 << 10, 1 << 20

NAME_BYTES = 255
TARGET_BYTES = 4095
FILE_BYTES = 1 << 44
LINKS = 65_000
XATTR_BYTES = 64 * KIB
"""For all names and values of one inode together."""
CHUNK_BYTES = 512 * KIB

FRAME_BYTES = 16 * MIB
TRANSFER_BYTES = 8 * MIB
"""Of chunks in one request or reply, uncompressed."""
TRANSFER_CHUNKS = 4096
COMMIT_ROWS = 200_000
"""Of each kind in one commit."""
