"""Signing in to the server's web page, and what a visitor who has signed in may reach.

A session is a signed cookie that any server can check, and only its end is stored. The cookie names a key by its id and
holds no secret. It is signed with the admin token and the installation's random id. So a copy of the database is not
enough to forge a cookie, and a visitor cannot use theirs to test guesses of the token.
"""

from __future__ import annotations

import hmac
import math
import secrets
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from sqlalchemy import delete, select
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from keepfs.errors import RefusedError
from keepfs.net.addresses import is_loopback
from keepfs.server.control.access import auth_failure, is_admin
from keepfs.server.logs import request_fields
from keepfs.server.oauth.addresses import AUTHORIZE
from keepfs.server.services import Services
from keepfs.server.storage.database import insert_if_absent
from keepfs.server.storage.installation import this_installation
from keepfs.server.teams.mcp import REQUESTS_PER_MINUTE
from keepfs.server.teams.roster import ADMIN, Key, Project, operator_key
from keepfs.server.teams.services import Teams
from keepfs.server.teams.tables import ended_sessions
from keepfs.sync.protocol import INVITATION_PREFIX
from keepfs.web.guard import FORM_BYTES, IN_ANOTHER_SITES_FLOW, is_same, read_form
from keepfs.web.html import render
from keepfs.web.page import Page, refused, route, send_again
from keepfs.web.site import Refusal, Section, SignedOut, Visitor

SECONDS = 12 * 3600
"""How long a session lasts."""
THE_ADMIN = "admin"
"""Stands in a session for the key's id, if the visitor signed in with the admin token."""
_VERSION = "1"

ROOT = "/ui"
PROJECT = "/projects/{team}/{project}"
_TEAM_ADMIN_SECTIONS = ("members", "keys")
_ADMIN_SECTIONS = ("projects", *_TEAM_ADMIN_SECTIONS, "disks")

_FORM_BYTES = FORM_BYTES + 16 * 1024
_UNSENT = "unsent."
"""Starts the names of the fields that the sign-in form carries for a form that came too late."""


@dataclass(frozen=True, kw_only=True)
class _SignedIn(Visitor):
    key: Key | None
    """The visitor's key, or None if they signed in with the admin token."""


class ServerSite:
    def __init__(self, services: Services, teams: Teams, admin_token: str) -> None:
        self.services = services
        self.teams = teams
        self.sessions = Sessions(admin_token, this_installation(services.database).id)

    def answers_to(self, host: str) -> bool:
        """Whether to serve a request with this Host.

        A plain server on loopback accepts only loopback names, against DNS rebinding. Over TLS, a stranger's name
        already fails on the certificate.
        """
        settings = self.services.settings
        return bool(settings.tls_cert) or settings.is_exposed or is_loopback(host)

    def session(self, request: Request) -> _Session | None:
        session = self.sessions.read(request.cookies.get(_cookie_options(request)["key"], ""))
        return None if not session or self._has_ended(session) else session

    def visitor(self, request: Request) -> _SignedIn:
        if not (session := self.session(request)):
            raise _sign_in_first(request)
        key = None
        if session.key_id != THE_ADMIN:
            key = self.teams.keyring.still_good(session.key_id)
            if not key:
                raise _sign_in_first(request)
        if key and "project" in request.path_params and request.method == "POST":
            self.count_a_write(key)
        project_key = self._key_for_project(request, key)
        role, sections = _role_and_sections(key)
        hosting = self.teams.hosting
        is_person = not key or key.is_persons
        return _SignedIn(
            key=key,
            name=key.name if key else THE_ADMIN,
            role=role,
            may_write=not (key and key.read_only),
            may_approve=is_person,
            csrf=session.csrf,
            open_memory=(lambda write: hosting.opened(project_key, write=write, as_person=is_person))
            if project_key
            else None,
            title=project_key.project.name.removeprefix("default/") if project_key else "",
            base=base_of(project_key.project) if project_key else ROOT,
            sections=tuple(Section(name, f"{ROOT}/{name}") for name in sections),
            sign_out=f"{ROOT}/sign-out",
        )

    def sign_out(self, page: Page) -> Response:
        """End the session for every copy of its cookie, on every server."""
        now = time.time()
        with self.services.database.writing() as connection:
            connection.execute(delete(ended_sessions).where(ended_sessions.c.until < now))
            insert_if_absent(connection, ended_sessions, id=page.visitor.csrf, until=now + SECONDS)
        response = page.redirect(f"{ROOT}/sign-in")
        response.delete_cookie(**_cookie_options(page.request))
        return response

    def _has_ended(self, session: _Session) -> bool:
        with self.services.database.reading() as connection:
            return bool(connection.scalar(select(ended_sessions.c.id).where(ended_sessions.c.id == session.csrf)))

    def _key_for_project(self, request: Request, key: Key | None) -> Key | None:
        """The key that opens the project in the path. To a key, every project but its own does not exist."""
        if "project" not in request.path_params:
            return key
        name = "{team}/{project}".format_map(request.path_params)
        for project in [key.project] if key else self.teams.roster.projects():
            if project.name == name:
                return key or operator_key(project, THE_ADMIN)
        raise Refusal(404, "There is no such project", "Or it is not the one that your key is for.")

    def count_a_write(self, key: Key) -> None:
        if wait := math.ceil(self.teams.keyring.spend(key.id, REQUESTS_PER_MINUTE)):
            raise Refusal(429, "That is too fast", f"Nothing was changed. Go back, and try again in {wait} s.")


class SignInPages:
    def __init__(self, site: ServerSite) -> None:
        self._site = site

    def routes(self) -> list[Route]:
        return [
            route(self._site, "/", _start),
            Route("/sign-in", self._sign_in, methods=["GET", "POST"]),
            route(self._site, "/sign-out", self._site.sign_out, post=True, writes=False),
        ]

    async def _sign_in(self, request: Request) -> Response:
        if request.method != "POST":
            wanted = request.query_params.get("next", "")
            response = render(request, "server/sign_in.html", 200, next=wanted, error=None, form={})
        else:
            try:
                form = await read_form(request, _FORM_BYTES)
            except Refusal as refusal:
                return refused(request, refusal)
            wanted = form.get("next", "")
            response = await run_in_threadpool(self._answer, request, form)
        if _is_consent(wanted):
            response.headers.update(IN_ANOTHER_SITES_FLOW)
        return response

    def _answer(self, request: Request, form: dict[str, str]) -> Response:
        secret, wanted = form.get("secret", "").strip(), form.get("next", "")
        unsent = {name.removeprefix(_UNSENT): value for name, value in form.items() if name.startswith(_UNSENT)}
        request.state.form = unsent
        try:
            # The session of a key that is bound to a user opens no page but the one for consent.
            key = self._site.teams.keyring.authenticate(secret, may_be_bound=_is_consent(wanted))
            if _is_consent(wanted) and is_admin(request, secret):
                raise RefusedError(
                    "An application cannot have the admin token's access. Use a project's key.", "policy"
                )
        except RefusedError as error:
            return render(request, "server/sign_in.html", 403, next=wanted, error=str(error), form=unsent)
        if not key and not is_admin(request, secret):
            failure = auth_failure(request, _advice(secret))
            return render(
                request, "server/sign_in.html", failure.status_code, next=wanted, error=failure.detail, form=unsent
            )
        self._site.services.audit.record(
            "page.sign_in", by=key.name if key else THE_ADMIN, by_key=key.id if key else None
        )
        target = wanted if wanted.startswith(f"{ROOT}/") else f"{ROOT}/"
        cookie = self._site.sessions.begin(key.id if key else THE_ADMIN)
        response: Response = RedirectResponse(target, 303)
        if unsent and (session := self._site.sessions.read(cookie)):
            response = send_again(request, 200, "You are signed in again.", target, unsent, session.csrf)
        response.set_cookie(value=cookie, max_age=SECONDS, **_cookie_options(request))
        return response


@dataclass(frozen=True)
class _Session:
    key_id: str
    csrf: str


class Sessions:
    def __init__(self, admin_token: str, installation: str) -> None:
        self._key = hmac.digest(admin_token.encode(), f"keepfs page {installation}".encode(), "sha256")

    def begin(self, key_id: str) -> str:
        """The cookie for a new session."""
        claim = f"{_VERSION}.{key_id}.{int(time.time()) + SECONDS}.{secrets.token_hex(8)}"
        return f"{claim}.{self._signed('session', claim)}"

    def read(self, cookie: str) -> _Session | None:
        """The cookie's session, or None if this installation did not sign it or it has expired."""
        claim, _, signature = cookie.rpartition(".")
        if not (claim.startswith(f"{_VERSION}.") and is_same(signature, self._signed("session", claim))):
            return None
        _, key_id, until, _ = claim.split(".")
        return _Session(key_id, self._signed("form", claim)) if int(until) > time.time() else None

    def _signed(self, purpose: str, claim: str) -> str:
        return hmac.digest(self._key, f"{purpose} {claim}".encode(errors="replace"), "sha256").hex()


def base_of(project: Project) -> str:
    return f"{ROOT}/projects/{quote(project.name)}"


def _cookie_options(request: Request) -> dict[str, Any]:
    """The cookie's name and attributes. The prefix `__Host-` keeps a neighbouring domain from setting it."""
    is_secure = request.scope["scheme"] == "https"
    place = {"key": "__Host-keepfs", "path": "/"} if is_secure else {"key": "keepfs", "path": ROOT}
    return {**place, "secure": is_secure, "httponly": True, "samesite": "lax"}


def admitted(page: Page, section: str) -> Key | None:
    """Refuses a visitor who may not use this section. Returns their key, or None for the admin token.

    It also adds the visitor's name to the audit records of this request.
    """
    visitor = page.visitor
    if not isinstance(visitor, _SignedIn) or section not in (each.name for each in visitor.sections):
        raise Refusal(403, "That is for admins", "Sign out, and sign in with the server's admin token.")
    request_fields.set({**request_fields.get(), "by": visitor.name, "by_key": visitor.key.id if visitor.key else ""})
    return visitor.key


def _role_and_sections(key: Key | None) -> tuple[str, tuple[str, ...]]:
    """The visitor's role as the page shows it, and the admins' sections that they may use."""
    if key is None:
        return "Admin token", _ADMIN_SECTIONS
    if key.read_only:
        return "Read-only", ()
    if key.role == ADMIN:
        return "Team admin", _TEAM_ADMIN_SECTIONS
    return "Read-write", ()


def _sign_in_first(request: Request) -> Refusal:
    if request.method == "POST":
        return SignedOut()
    wanted = quote(request.scope["path"])
    if request.url.query:
        wanted += f"?{request.url.query}"
    onward = "" if wanted == f"{ROOT}/" else f"?{urlencode({'next': wanted})}"
    return Refusal(303, "Sign in", location=f"{ROOT}/sign-in{onward}")


def _is_consent(address: str) -> bool:
    return address.startswith(f"{AUTHORIZE}?")


def _advice(secret: str) -> str:
    if secret.startswith(INVITATION_PREFIX):
        return "That is an invitation. Give it to `keepfs login`, which gets you a key."
    return "That key is unknown, expired or revoked. Ask an admin for another."


def _start(page: Page) -> Response:
    return page.redirect(page.url("/") if page.visitor.open_memory else f"{ROOT}/projects")
