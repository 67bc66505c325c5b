"""How GitHub's API is reached: its addresses, where its token is found, and its rate limits."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress

from keepfs.errors import InvalidInputError, ProviderError
from keepfs.providers.remote.credentials import parse_base_url
from keepfs.providers.remote.transport import seconds_of
from keepfs.sources.client import OPTIONS, Client, Reply, token_in
from keepfs.sources.units import as_list, as_map

HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_PUBLIC = "https://api.github.com"
_REPOSITORY = re.compile(
    r"(?:(https?://[^/@]+)/|git@([\w.-]+):)?([\w-][\w.-]*/(?!\.+/?$)[\w.-]+?)(?:\.git)?/?", re.ASCII
)


def locate(repo: str, url: str | None) -> tuple[str, str]:
    """`owner/name` and the REST API's address, from that name or from the repository's own address."""
    if not (found := _REPOSITORY.fullmatch(repo)):
        raise InvalidInputError("Give the repository as owner/name, or as its address.")
    try:
        site = parse_base_url(url or found[1] or f"https://{found[2] or 'github.com'}", OPTIONS)
    except ProviderError as error:
        raise InvalidInputError(str(error)) from None
    if site.host in ("github.com", "www.github.com"):
        return found[3], _PUBLIC
    if site.path != "/" or site.host.startswith("api."):
        return found[3], str(site)
    return found[3], f"https://api.{site.host}" if site.host.endswith(".ghe.com") else f"{site}/api/v3"


def graphql_address(api: str) -> str:
    return f"{api.removesuffix('/v3')}/graphql"


def find_token(api: str, variable: str | None) -> str | None:
    """As `gh` does. github.com's token is never offered to another host."""
    host = parse_base_url(api, OPTIONS).host
    usual = ("GH_TOKEN", "GITHUB_TOKEN") if api == _PUBLIC else ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
    if variable := variable or next(filter(os.environ.get, usual), None):
        return token_in(variable, api)
    if api.startswith("https://"):
        command = ["gh", "auth", "token", f"--hostname={host.removeprefix('api.')}"]
        others = {name: value for name, value in os.environ.items() if name not in ("GH_TOKEN", "GITHUB_TOKEN")}
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, env=others, timeout=10)
            if not done.returncode and re.fullmatch(rb"[!-~]+", done.stdout.strip()):
                return done.stdout.strip().decode()
    return None


class GitHubClient(Client):
    def _limit_pause(self, reply: Reply, waits: int) -> float | None:
        body, headers = as_map(reply.data), reply.headers
        errors = [as_map(error) for error in as_list(body.get("errors"))]
        says_so = any("rate limit" in str(each.get("message")).lower() for each in (body, *errors))
        is_spent = headers.get("x-ratelimit-remaining") == "0"
        # A 403 may be a plain lack of permission, and GraphQL reports its limit with a 200.
        if not (
            reply.status == 429
            or (reply.status == 403 and (says_so or is_spent or "retry-after" in headers))
            or (reply.status == 200 and bool(errors) and (says_so or is_spent))
        ):
            return None
        if "retry-after" in headers:
            return seconds_of(headers["retry-after"])
        if is_spent and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
            return max(int(reset[:12]) - reply.date.timestamp(), 0) + 1
        return 60.0 * 2.0**waits
