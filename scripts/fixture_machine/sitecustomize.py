"""Loaded by each process that writes a fixture, so that its host name and its keys are plainly those of a test."""

import itertools
import secrets
import socket

from cryptography.hazmat.primitives.asymmetric import ec

_numbers = itertools.count(1)
_SECRET_BYTES = 24  # of a project's key and of an invitation; ids have other lengths, and stay random
_random_hex = secrets.token_hex


def _token_hex(size=None):
    return f"{next(_numbers):0{2 * size}}" if size == _SECRET_BYTES else _random_hex(size)


socket.gethostname = lambda: "test-host"
secrets.token_hex = _token_hex
ec.generate_private_key = lambda curve: ec.derive_private_key(next(_numbers), curve)
