"""Who may call a route: bearer tokens, and the limit on wrong ones.

Routes declare their needs as FastAPI dependencies. `Shared` gives the server's `Services`, `Bearer` gives the caller's
token, and `require_admin` refuses every token but the admin's.
"""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from keepfs.server.control.errors import ApiError
from keepfs.server.control.middleware import route_of
from keepfs.server.services import Services

_bearer = HTTPBearer(auto_error=False, scheme_name="bearer")

_MOST_BUCKETS = 10_000


async def _services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _bearer_token(credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> str:
    """The request's bearer token, or "" if it has none."""
    return credentials.credentials.strip() if credentials else ""


Shared = Annotated[Services, Depends(_services_of)]
Bearer = Annotated[str, Depends(_bearer_token)]


def hashed(token: str) -> bytes:
    """The form in which a token is stored. Tokens are long and random, so a plain hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def is_token(given: str, expected: str | None) -> bool:
    """Compares in constant time. Nothing matches if no token is expected."""
    return bool(expected) and hmac.compare_digest(hashed(given), hashed(expected or ""))


def is_admin(request: Request, token: str) -> bool:
    return is_token(token, request.app.state.admin_token)


async def require_admin(request: Request, token: Bearer) -> None:
    if not is_admin(request, token):
        raise auth_failure(request, "This needs the server's admin token, as `Authorization: Bearer TOKEN`.")


def auth_failure(request: Request, description: str) -> ApiError:
    """Counts a wrong token, and returns the error to raise: 401, or 429 after too many.

    Only failures are limited. Many sandboxes share an address, and one of them must not lock out the others.
    """
    services: Services = request.app.state.services
    services.metrics.auth_failures.inc()
    if wait := math.ceil(request.app.state.auth_failures.take(network_of(request))):
        description = f"Too many wrong tokens came from this address. {description}"
        return ApiError(429, description, headers={"Retry-After": str(wait)})
    services.audit.record("auth.fail", route=route_of(request.scope))
    return ApiError(401, description, headers={"WWW-Authenticate": "Bearer"})


def network_of(request: Request) -> str:
    """The key under which a caller is limited: its IPv4 address, or its IPv6 /64, which one host may have to itself."""
    host = request.client.host if request.client else ""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


class RateLimiter:
    """A token bucket for each key. It keeps only the most recent keys, so its memory is bounded."""

    def __init__(self, per_minute: float, clock: Callable[[], float] = time.monotonic) -> None:
        """A key may spend a whole minute's allowance at once."""
        self._step = 60 / per_minute
        self._clock = clock
        self._lock = threading.Lock()
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def take(self, key: Hashable) -> float:
        """Counts one event. Returns 0 if the key is within its limit, and otherwise the seconds to wait."""
        with self._lock:
            now = self._clock()
            debt = max(self._full_at.pop(key, now) - now, 0)
            wait = max(round(debt + self._step - 60, 6), 0)
            self._full_at[key] = now + debt + (0 if wait else self._step)
            if len(self._full_at) > _MOST_BUCKETS:
                self._full_at.popitem(last=False)
            return wait
