"""The page on which someone who has signed in with a key lets an OAuth client use hosted MCP in that key's name."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from keepfs.errors import InvalidInputError
from keepfs.net.addresses import is_loopback
from keepfs.server.oauth import provider_for
from keepfs.server.oauth.addresses import AUTHORIZE
from keepfs.server.page.site import ROOT, ServerSite
from keepfs.web.guard import IN_ANOTHER_SITES_FLOW, is_same, read_form
from keepfs.web.html import render
from keepfs.web.page import refused
from keepfs.web.site import Refusal

if TYPE_CHECKING:
    from keepfs.server.oauth.provider import Provider


class ConsentPage:
    def __init__(self, site: ServerSite) -> None:
        self._site = site

    def routes(self) -> list[Route]:
        return [Route(AUTHORIZE.removeprefix(ROOT), self._authorize, methods=["GET", "POST"])]

    async def _authorize(self, request: Request) -> Response:
        try:
            form = await read_form(request) if request.method == "POST" else None
            response = await run_in_threadpool(self._answer, request, await provider_for(request), form)
        except InvalidInputError as error:
            response = refused(request, Refusal(400, "This application cannot connect", str(error)))
        except Refusal as refusal:
            response = refused(request, refusal)
        response.headers.update(IN_ANOTHER_SITES_FLOW)
        return response

    def _answer(self, request: Request, provider: Provider, form: dict[str, str] | None) -> Response:
        """The client's request stays in the query throughout, so that nothing is stored before a person agrees."""
        consent = provider.consent()
        here = f"{AUTHORIZE}?{request.url.query}"
        sign_in = f"{ROOT}/sign-in?{urlencode({'next': here})}"
        session = self._site.session(request)
        key = self._site.teams.keyring.still_good(session.key_id, may_be_bound=True) if session else None
        if not (session and key):
            return RedirectResponse(sign_in, 303)
        if form is None:
            host = (consent.terms.redirect_uri.host or "").strip("[]")
            shown = {"host": host, "is_local": is_loopback(host), "here": here, "sign_in": sign_in}
            return render(request, "server/consent.html", 200, consent=consent, key=key, csrf=session.csrf, **shown)
        if not is_same(form.get("csrf", ""), session.csrf):
            raise Refusal(403, "This form is out of date", "Nothing was allowed. Go back and reload the page.")
        if form.get("answer") not in ("read", "write") or not key.project.hosted_mcp:
            return RedirectResponse(consent.deny(), 303)
        self._site.count_a_write(key)
        return RedirectResponse(consent.allow(self._site.teams.grants, key, may_write=form["answer"] == "write"), 303)
