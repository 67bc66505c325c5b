"""Who may call the memory API, and how often."""

from __future__ import annotations

import math

from fastapi import Request

from keepfs.server.api.service import Service
from keepfs.server.control.access import auth_failure
from keepfs.server.control.errors import ApiError
from keepfs.server.teams.services import Teams
from keepfs.server.teams.sync import NO_KEY

USER_REQUESTS_PER_MINUTE = 600
"""For the keys of one user together, on each server. An application's own key has no limit."""


def service_for(request: Request, secret: str) -> Service:
    """What the key with this secret may do. It blocks, and raises an ApiError if the key is no good for the API."""
    teams: Teams = request.app.state.teams
    if not (key := teams.keyring.authenticate(secret, may_be_bound=True)):
        raise auth_failure(request, NO_KEY if secret else "Give a key as `Authorization: Bearer KEY`.")
    if not key.api:
        fix = f"An admin makes one with `keepfs key create --project {key.project.name} --api`"
        raise ApiError(403, f"Refused: this key is not for the memory API. {fix}.")
    if key.user and (wait := math.ceil(request.app.state.user_requests.take((key.project.id, key.user)))):
        description = f"A user's keys may make {USER_REQUESTS_PER_MINUTE} requests a minute. Retry in {wait} s."
        raise ApiError(429, description, headers={"Retry-After": str(wait)})
    return Service(teams, key)
