"""Whose a memory from mem0 is. Its importer and the routes for its clients must agree."""

from __future__ import annotations

import hashlib

ENTITIES = ("user_id", "agent_id", "run_id", "app_id")
"""A memory belongs to the first of these that it has."""
NO_USER = "mem0-no-user-"
"""What has no user is kept under a user id with this prefix. In `shared`, every user would recall it."""


def owner_for(entity: str, id: str) -> str:
    """The keepfs user who holds the memories that belong to this entity."""
    if entity == "user_id":
        return id
    return NO_USER + hashlib.sha256(ascii((entity, id)).encode()).hexdigest()[:32]
