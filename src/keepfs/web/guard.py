"""What stands between a browser and every page: the host's name, a form's origin and size, and the headers."""

from __future__ import annotations

import hmac
from collections.abc import Callable
from urllib.parse import parse_qsl, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keepfs.model import limits
from keepfs.web.site import Refusal

FORM_BYTES = 4 * limits.TEXT_BYTES  # room for the largest memory with every byte escaped
_FORM_FIELDS = 1000  # a form may have a box to tick for each of a member's keys
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, a browser would send our own forms with `Origin: null`
    "X-Content-Type-Options": "nosniff",
}
IN_ANOTHER_SITES_FLOW = {
    "Content-Security-Policy": _POLICY.replace("form-action 'self'; ", ""),
    "Cross-Origin-Opener-Policy": "unsafe-none",
}
"""Headers for a page that another site opens, perhaps as a pop-up, and whose form ends in a redirect back to it."""


class Guard:
    def __init__(self, app: ASGIApp, answers_to: Callable[[str], bool]) -> None:
        self._app = app
        self._answers_to = answers_to

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if not self._answers_to(_name_in(headers.get("host", ""))):
                app = PlainTextResponse("keepfs does not answer to this name. Use the address that it printed.\n", 403)
            elif scope["method"] not in ("GET", "HEAD") and _is_from_elsewhere(headers):
                app = PlainTextResponse("Refused: another site sent this form. Nothing was changed.\n", 403)
        await app(scope, receive, send_guarded)


def _name_in(host: str) -> str:
    try:
        return "" if "@" in host or "/" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_from_elsewhere(headers: Headers) -> bool:
    """Whether another site sent the request. A client with neither header is no browser, so it has no cookies."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]


def is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


async def read_form(request: Request, most_bytes: int = FORM_BYTES) -> dict[str, str]:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                raise Refusal(413, "That is too much", f"This form takes {most_bytes // 1024} KiB. Go back to cut it.")
        return dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_FORM_FIELDS))
    except (ValueError, ClientDisconnect):
        raise Refusal(400, "The form could not be read", "Go back, and send it again.") from None
