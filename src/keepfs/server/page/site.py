"""Who is signed in, and what they may reach."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request

from keepfs.model.addresses import is_loopback
from keepfs.server.logs import request_fields
from keepfs.server.page.sessions import THE_ADMIN, Sessions
from keepfs.server.services import Services
from keepfs.server.storage.binding import this_installation
from keepfs.server.teams import ADMIN, Key, Project, Teams, visitor_key
from keepfs.server.teams.mcp_route import REQUESTS_PER_MINUTE
from keepfs.web.page import Page
from keepfs.web.site import Refusal, Section, Visitor

ROOT = "/ui"
PROJECT = "/projects/{team}/{project}"
_FOR_A_TEAMS_ADMIN = ("members", "keys")
_FOR_THE_ADMIN = ("projects", *_FOR_A_TEAMS_ADMIN, "disks")


@dataclass(frozen=True, kw_only=True)
class SignedIn(Visitor):
    key: Key | None
    """None for the admin token."""


def base_of(project: Project) -> str:
    return f"{ROOT}/projects/{quote(project.name)}"


def cookie_for(request: Request) -> dict[str, Any]:
    """The name's prefix keeps a neighbouring domain from setting it."""
    is_secure = request.scope["scheme"] == "https"
    place = {"key": "__Host-keepfs", "path": "/"} if is_secure else {"key": "keepfs", "path": ROOT}
    return {**place, "secure": is_secure, "httponly": True, "samesite": "lax"}


def admitted(page: Page, section: str) -> Key | None:
    """The visitor's key, or None for the admin token, if this section is theirs. Their acts are audited by name."""
    visitor = page.visitor
    if not isinstance(visitor, SignedIn) or section not in (each.name for each in visitor.sections):
        raise Refusal(403, "That is for admins", "Sign out, and sign in with the server's admin token.")
    request_fields.set({**request_fields.get(), "by": visitor.name, "by_key": visitor.key.id if visitor.key else ""})
    return visitor.key


class ServerSite:
    def __init__(self, services: Services, teams: Teams, admin_token: str) -> None:
        self.services = services
        self.teams = teams
        self.sessions = Sessions(admin_token, this_installation(services.database).id)

    def answers_to(self, host: str) -> bool:
        """Over TLS, a stranger's name fails on the certificate."""
        settings = self.services.settings
        return bool(settings.tls_cert) or settings.is_exposed or is_loopback(host)

    def visitor(self, request: Request) -> SignedIn:
        session = self.sessions.read(request.cookies.get(cookie_for(request)["key"], ""))
        key = self.teams.keyring.still_good(session.key_id) if session and session.key_id != THE_ADMIN else None
        if not session or not (key or session.key_id == THE_ADMIN):
            raise _sign_in_first(request)
        if key and "project" in request.path_params and request.method == "POST":
            self._count_a_write(key)
        opener = self._opener(request, key)
        is_teams_admin = key and key.role == ADMIN and not key.read_only
        sections = _FOR_THE_ADMIN if not key else _FOR_A_TEAMS_ADMIN if is_teams_admin else ()
        role = "Team admin" if is_teams_admin else "Read-only" if key and key.read_only else "Read-write"
        hosting = self.teams.hosting
        return SignedIn(
            key=key,
            name=key.name if key else THE_ADMIN,
            role=role if key else "Admin token",
            may_write=not (key and key.read_only),
            csrf=session.csrf,
            open_memory=(lambda write: hosting.opened(opener, write=write, as_person=True)) if opener else None,
            title=opener.project.name.removeprefix("default/") if opener else "",
            base=base_of(opener.project) if opener else ROOT,
            sections=tuple(Section(name, f"{ROOT}/{name}") for name in sections),
            sign_out=f"{ROOT}/sign-out",
        )

    def _opener(self, request: Request, key: Key | None) -> Key | None:
        """What opens the project in the path. To a key, every project but its own is one that does not exist."""
        if "project" not in request.path_params:
            return key
        name = "{team}/{project}".format_map(request.path_params)
        for project in [key.project] if key else self.teams.roster.projects():
            if project.name == name:
                return key or visitor_key(project, THE_ADMIN)
        raise Refusal(404, "There is no such project", "Or it is not the one that your key is for.")

    def _count_a_write(self, key: Key) -> None:
        if wait := math.ceil(self.teams.keyring.spend(key.id, REQUESTS_PER_MINUTE)):
            raise Refusal(429, "That is too fast", f"Nothing was changed. Go back, and try again in {wait} s.")


def _sign_in_first(request: Request) -> Refusal:
    if request.method == "POST":
        return Refusal(403, "Your session has ended", "Nothing was changed. Sign in again on the start page.")
    wanted = quote(request.scope["path"]) + f"?{request.url.query}" * bool(request.url.query)
    onward = "" if wanted == f"{ROOT}/" else f"?{urlencode({'next': wanted})}"
    return Refusal(303, "Sign in", location=f"{ROOT}/sign-in{onward}")
