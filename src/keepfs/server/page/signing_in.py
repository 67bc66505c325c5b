"""Signing in and out."""

from __future__ import annotations

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from keepfs.server.control.access import auth_failure, is_admin
from keepfs.server.page.sessions import SECONDS, THE_ADMIN
from keepfs.server.page.site import ROOT, ServerSite, cookie_for
from keepfs.sync.protocol import INVITATION_PREFIX
from keepfs.web.guard import read_form
from keepfs.web.page import Page, refused, route
from keepfs.web.rendering import render
from keepfs.web.site import Refusal

_FORM_BYTES = 16 * 1024


class SigningIn:
    def __init__(self, site: ServerSite) -> None:
        self._site = site

    def routes(self) -> list[Route]:
        return [
            route(self._site, "/", _start),
            Route("/sign-in", self._sign_in, methods=["GET", "POST"]),
            route(self._site, "/sign-out", _sign_out, post=True, writes=False),
        ]

    async def _sign_in(self, request: Request) -> Response:
        if request.method != "POST":
            return render(request, "server/sign_in.html", 200, next=request.query_params.get("next", ""), error=None)
        try:
            form = await read_form(request, _FORM_BYTES)
        except Refusal as refusal:
            return refused(request, refusal)
        return await run_in_threadpool(self._answer, request, form.get("secret", "").strip(), form.get("next", ""))

    def _answer(self, request: Request, secret: str, wanted: str) -> Response:
        key = self._site.teams.keyring.authenticate(secret)
        if not key and not is_admin(request, secret):
            failure = auth_failure(request, _advice(secret))
            return render(request, "server/sign_in.html", failure.status_code, next=wanted, error=failure.detail)
        self._site.services.audit.record("page.sign_in", by=key.name if key else THE_ADMIN, by_key=key and key.id)
        response = RedirectResponse(wanted if wanted.startswith(f"{ROOT}/") else f"{ROOT}/", 303)
        cookie = self._site.sessions.begin(key.id if key else THE_ADMIN)
        response.set_cookie(value=cookie, max_age=SECONDS, **cookie_for(request))
        return response


def _advice(secret: str) -> str:
    if secret.startswith(INVITATION_PREFIX):
        return "That is an invitation. Give it to `keepfs login`, which gets you a key."
    return "That key is unknown, expired or revoked. Ask an admin for another."


def _start(page: Page) -> Response:
    return page.redirect(page.url("/") if page.visitor.open_memory else f"{ROOT}/projects")


def _sign_out(page: Page) -> Response:
    response = page.redirect(f"{ROOT}/sign-in")
    response.delete_cookie(**cookie_for(page.request))
    return response
