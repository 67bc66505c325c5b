"""Joins the MCP SDK's OAuth handlers, which parse requests and check redirects and PKCE, to the server's grants.

Nothing that a client names is ever fetched: not its logo, and not a client id that is a URL.
"""

from __future__ import annotations

import base64
import hmac
import re
import secrets
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from anyio.to_thread import run_sync
from mcp.server.auth import provider as sdk
from mcp.server.auth.handlers.authorize import AuthorizationRequest
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.json_response import PydanticJSONResponse
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import (
    InvalidRedirectUriError,
    OAuthClientInformationFull,
    OAuthMetadata,
    OAuthToken,
    ProtectedResourceMetadata,
)
from pydantic import AnyUrl, ValidationError
from starlette.requests import Request
from starlette.responses import Response

from keepfs.errors import InvalidInputError
from keepfs.net.addresses import is_loopback
from keepfs.server.oauth import addresses
from keepfs.server.oauth.addresses import READ, SCOPES, WRITE
from keepfs.server.teams.grants import ACCESS_SECONDS, Grants, Tokens, digest
from keepfs.server.teams.roster import Key
from keepfs.text.quotes import printable

_AUTH_METHODS = ["client_secret_post", "client_secret_basic", "none"]
_GRANT_TYPES = ["authorization_code", "refresh_token"]
_KEPT = {"client_id", "client_name", "redirect_uris", "token_endpoint_auth_method", "grant_types"}
_NAME_CHARS = 100
_REDIRECTS = 10
_REDIRECT_CHARS = 500


@dataclass(frozen=True)
class Consent:
    """A client's request for access, which has been checked and now needs a person's answer."""

    name: str
    wants_to_write: bool
    terms: sdk.AuthorizationCode
    state: str | None
    issuer: str

    def allow(self, grants: Grants, key: Key, *, may_write: bool) -> str:
        """Returns the address that takes the code to the client."""
        read_only = key.read_only or not (may_write and self.wants_to_write)
        terms = self.terms.model_dump_json()
        return self._back(
            code=grants.allow(key, self.terms.client_id, name=self.name, read_only=read_only, terms=terms)
        )

    def deny(self) -> str:
        return self._back(error="access_denied")

    def _back(self, **answer: str) -> str:
        return sdk.construct_redirect_uri(str(self.terms.redirect_uri), **answer, state=self.state, iss=self.issuer)


class Provider(sdk.OAuthAuthorizationServerProvider[sdk.AuthorizationCode, sdk.RefreshToken, sdk.AccessToken]):
    """Answers one request."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._issuer = addresses.issuer_of(request)
        self._grants: Grants = request.app.state.teams.grants
        self._grant: Any = None
        """The row of the code or token that the SDK last loaded, and next asks to exchange or revoke."""

    def describe_resource(self) -> Response:
        is_for_mcp = self._request.url.path.endswith(addresses.MCP)
        about = {"resource": self._issuer + addresses.MCP * is_for_mcp, "authorization_servers": [self._issuer]}
        more = {"scopes_supported": SCOPES, "resource_name": "keepfs"}
        return PydanticJSONResponse(ProtectedResourceMetadata.model_validate({**about, **more}))

    def describe_server(self) -> Response:
        about = {
            "issuer": self._issuer,
            "authorization_endpoint": self._issuer + addresses.AUTHORIZE,
            "token_endpoint": self._issuer + addresses.TOKEN,
            "registration_endpoint": self._issuer + addresses.REGISTER,
            "revocation_endpoint": self._issuer + addresses.REVOKE,
            "scopes_supported": SCOPES,
            "grant_types_supported": _GRANT_TYPES,
            "token_endpoint_auth_methods_supported": _AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": _AUTH_METHODS,
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
        }
        return PydanticJSONResponse(OAuthMetadata.model_validate(about))

    async def answer_registration(self) -> Response:
        return await RegistrationHandler(self, ClientRegistrationOptions(enabled=True)).handle(self._request)

    async def answer_token_request(self) -> Response:
        response: Response = await TokenHandler(self, ClientAuthenticator(self)).handle(self._request)
        return response

    async def answer_revocation(self) -> Response:
        return await RevocationHandler(self, ClientAuthenticator(self)).handle(self._request)

    def consent(self) -> Consent:
        """Checks the request in the query.

        The SDK's own handler sends an error to the client's address. Anyone may register one, so that would redirect
        to any site with no question asked.
        """
        try:
            asked = AuthorizationRequest.model_validate(dict(self._request.query_params))
        except ValidationError as error:
            raise InvalidInputError(f"The application's {error.errors()[0]['loc'][0]} is missing or wrong.") from None
        if not (row := self._grants.client(asked.client_id)):
            raise InvalidInputError("This application is not registered here. Remove keepfs from it, and add it again.")
        client = OAuthClientInformationFull.model_validate_json(row.about)
        try:
            redirect = client.validate_redirect_uri(asked.redirect_uri)
        except InvalidRedirectUriError:
            raise InvalidInputError("The application's redirect_uri is not one that it registered.") from None
        if not re.fullmatch("[A-Za-z0-9_-]{43}", asked.code_challenge):
            raise InvalidInputError("The application's code_challenge is not a SHA-256 hash in base64url.")
        if asked.resource and not addresses.is_resource_of(self._issuer, asked.resource):
            raise InvalidInputError(f"The application asks for another resource than {self._issuer}{addresses.MCP}.")
        terms = sdk.AuthorizationCode(
            code="",
            scopes=[],
            expires_at=0,
            client_id=client.client_id,
            code_challenge=asked.code_challenge,
            redirect_uri=redirect,
            redirect_uri_provided_explicitly=asked.redirect_uri is not None,
            resource=self._issuer,
        )
        known = {*(asked.scope or "").split()} & {*SCOPES}  # clients add others, such as `offline_access`
        return Consent(client.client_name or str(redirect.host), known != {READ}, terms, asked.state, self._issuer)

    async def authorize(self, client: OAuthClientInformationFull, params: sdk.AuthorizationParams) -> str:
        raise sdk.AuthorizeError("access_denied", "Only the consent page authorizes.")

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        redirects = client_info.redirect_uris or []
        if len(redirects) > _REDIRECTS or not all(map(_is_safe_redirect, redirects)):
            raise sdk.RegistrationError(
                "invalid_redirect_uri",
                f"Give up to {_REDIRECTS} addresses of up to {_REDIRECT_CHARS} characters. Each must be https, or http "
                "on loopback, with no user and no fragment.",
            )
        name = " ".join((client_info.client_name or "").split())
        if len(name) > _NAME_CHARS:
            raise sdk.RegistrationError("invalid_client_metadata", f"client_name is over {_NAME_CHARS} characters.")
        client_info.client_name = printable(name) or None
        client_info.grant_types = _GRANT_TYPES
        about = client_info.model_dump_json(include=_KEPT)
        await run_sync(self._grants.register, client_info.client_id, client_info.client_secret, about)

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        if not (row := await run_sync(self._grants.client, client_id)):
            return None
        client = OAuthClientInformationFull.model_validate_json(row.about)
        if row.secret:  # the SDK compares secrets, and only a hash is stored, so it gets the caller's if that fits
            fitting = [each for each in await self._given_secrets() if hmac.compare_digest(digest(each), row.secret)]
            client.client_secret = fitting[0] if fitting else secrets.token_hex(32)
        return client

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> sdk.AuthorizationCode | None:
        self._grant = await run_sync(self._grants.of_code, authorization_code)
        return self._terms().model_copy(update={"expires_at": self._grant.expires}) if self._grant else None

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: sdk.AuthorizationCode
    ) -> OAuthToken:
        await self._check_resource()
        return _issued(await run_sync(self._grants.redeem, self._grant))

    async def load_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: str
    ) -> sdk.RefreshToken | None:
        self._grant = await run_sync(self._grants.of_refresh_token, refresh_token)
        # A refresh gives what was granted whichever scopes it names, and its answer says what that is.
        scopes = str((await self._request.form()).get("scope", "")).split()
        return (
            sdk.RefreshToken(token=refresh_token, client_id=self._grant.client, scopes=scopes) if self._grant else None
        )

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: sdk.RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        await self._check_resource()
        return _issued(await run_sync(self._grants.refresh, self._grant, refresh_token.token))

    async def load_access_token(self, token: str) -> sdk.AccessToken | None:
        self._grant = await run_sync(self._grants.of_access_token, token)
        return sdk.AccessToken(token=token, client_id=self._grant.client, scopes=[]) if self._grant else None

    async def revoke_token(self, token: sdk.AccessToken | sdk.RefreshToken) -> None:
        await run_sync(self._grants.revoke, self._grant.id)

    def _terms(self) -> sdk.AuthorizationCode:
        return sdk.AuthorizationCode.model_validate_json(self._grant.terms)

    async def _check_resource(self) -> None:
        resource = (await self._request.form()).get("resource")
        if resource and not addresses.is_resource_of(str(self._terms().resource), str(resource)):
            raise sdk.TokenError("invalid_target", "That is not the resource that was granted.")

    async def _given_secrets(self) -> list[str]:
        in_form = str((await self._request.form()).get("client_secret", ""))
        try:
            basic = base64.b64decode(self._request.headers.get("authorization", "").removeprefix("Basic ")).decode()
        except ValueError:
            basic = ""
        return [in_form, unquote(basic.partition(":")[2])]


def _is_safe_redirect(url: AnyUrl) -> bool:
    is_private = url.scheme == "https" or (url.scheme == "http" and is_loopback((url.host or "").strip("[]")))
    return is_private and url.fragment is None and not (url.username or url.password) and len(url) <= _REDIRECT_CHARS


def _issued(tokens: Tokens | None) -> OAuthToken:
    if not tokens:
        raise sdk.TokenError("invalid_grant", "It was used already, or revoked, or its key was. Sign in again.")
    scope = READ if tokens.read_only else f"{READ} {WRITE}"
    return OAuthToken(access_token=tokens.access, refresh_token=tokens.refresh, expires_in=ACCESS_SECONDS, scope=scope)
