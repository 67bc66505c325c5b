"""Where the parts of OAuth are. The server is its own issuer, under whichever name a client reached it by."""

from __future__ import annotations

from pydantic import AnyHttpUrl
from starlette.requests import Request

from keepfs.server.control.errors import ApiError

MCP = "/mcp"
RESOURCE_METADATA = f"/.well-known/oauth-protected-resource{MCP}"
SERVER_METADATA = "/.well-known/oauth-authorization-server"
AUTHORIZE = "/ui/authorize"
REGISTER = "/oauth/register"
TOKEN = "/oauth/token"
REVOKE = "/oauth/revoke"
READ, WRITE = SCOPES = ["read", "write"]


def issuer_of(request: Request) -> str:
    if not (issuer := _normal(f"{request.url.scheme}://{request.url.netloc}")):
        raise ApiError(400, "The Host header is not a host's name.")
    return issuer


def is_resource_of(issuer: str, resource: str) -> bool:
    """Whether a resource indicator names this server's hosted MCP. Some clients give only the server's address."""
    return _normal(resource) in (issuer, issuer + MCP)


def challenge(request: Request, *, had_token: bool) -> dict[str, str]:
    """The header of a 401 that tells a client where to sign in."""
    error = 'error="invalid_token", ' if had_token else ""
    metadata = issuer_of(request) + RESOURCE_METADATA
    return {"WWW-Authenticate": f'Bearer {error}resource_metadata="{metadata}", scope="{" ".join(SCOPES)}"'}


def _normal(url: str) -> str:
    try:
        return str(AnyHttpUrl(url)).removesuffix("/")
    except ValueError:
        return ""
