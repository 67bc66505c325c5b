"""The `github` connector: a repository's issues, pull requests, comments and reviews."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import timedelta
from typing import Any

from keepfs.errors import InvalidInputError, ProviderError
from keepfs.model.times import parse_time
from keepfs.net.vendor import retry_after
from keepfs.sources.connectors.client import Client, Reply, token_in, url_option
from keepfs.sources.connectors.contract import Checkpoint, Item, Run, Skipped
from keepfs.sources.units import as_list, as_map

_Events = Iterator[Item | Skipped | Checkpoint]

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_PUBLIC = "https://api.github.com"
_REPOSITORY = re.compile(
    r"(?:(https?://[^/@]+)/|git@([\w.-]+):)?([\w-][\w.-]*/(?!\.+/?$)[\w.-]+?)(?:\.git)?/?", re.ASCII
)
_OVERLAP = timedelta(minutes=5)  # an edit can show up in a list after a later one
_REVIEWS = """
fragment page on PullRequestReviewConnection {
  pageInfo { hasNextPage endCursor }
  nodes { id body state url submittedAt updatedAt author { login } }
}"""
_PULLS = """query ($owner: String!, $name: String!, $after: String, $order: IssueOrder!) {
  repository(owner: $owner, name: $name) {
    pullRequests(first: 50, after: $after, orderBy: $order) {
      pageInfo { hasNextPage endCursor }
      nodes { number updatedAt reviews(first: 50) { ...page } }
    }
  }
}"""
_MORE_REVIEWS = """query ($owner: String!, $name: String!, $after: String, $number: Int!) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) { reviews(first: 100, after: $after) { ...page } }
  }
}"""
_VERDICTS = {"APPROVED": "Approved", "CHANGES_REQUESTED": "Requested changes", "DISMISSED": "Dismissed review"}


class GitHub:
    def __init__(self, repo: str, url: str | None = None, token_env: str | None = None) -> None:
        self._repo, self._api = locate(repo, url)
        self._token_env = token_env
        self._has_reviews = False

    def read(self, run: Run) -> _Events:
        token = find_token(self._api, self._token_env)
        self._cursor = dict(run.cursor)
        with closing(_GitHubClient(self._api, token, _HEADERS, run.warn)) as self._client:
            yield from self._list("issues", _issue, state="all")
            yield from self._list("issues/comments", _comment)
            yield from self._list("pulls/comments", _review_comment)
            if token:
                self._has_reviews = True
                yield from self._reviews()
        if not token:
            run.warn("With no token, the summaries of reviews are left out. Set GITHUB_TOKEN, or give --token-env.")

    def is_gone(self, key: str) -> bool:
        """A run with no token reads no reviews, so it cannot tell that one was deleted."""
        return self._has_reviews or not key.startswith("reviews/")

    def _list(self, path: str, convert: Callable[[dict[str, Any]], Item], **filters: str) -> _Events:
        """Read one REST list, oldest edit first.

        Each request starts at the last edit seen, since an edit during the run would shift numbered pages.
        """
        since = _with_overlap(self._cursor.get(path))
        next_page: str | None = None
        followed: set[str] = set()
        while True:
            if next_page:
                reply = self._client.get(next_page)
            else:
                query = {**filters, "sort": "updated", "direction": "asc", "per_page": 100}
                if since:
                    query["since"] = since
                reply = self._client.get(f"repos/{self._repo}/{path}", query)
            if not isinstance(reply.data, list) or reply.next in followed:
                raise ProviderError(f"GitHub's list of {path} is malformed, or never ends. Check --url.")
            for row in map(as_map, reply.data):
                try:
                    yield convert(row)
                except (KeyError, TypeError, ValueError, AttributeError):
                    key = f"{path}/{row.get('number' if path == 'issues' else 'id')}"
                    yield Skipped(key=key, reason="GitHub sent it without a field that it must have.")
            times = (row.get("updated_at") for row in map(as_map, reply.data))
            latest = max((time for time in times if isinstance(time, str)), default="")
            if latest > self._cursor.get(path, ""):
                self._cursor[path] = latest
            yield Checkpoint(cursor=self._cursor)
            if not reply.next:
                return
            if latest > since:
                since = latest
                next_page = None
            else:  # `since` is inclusive, so only the link can get past a page that was all edited in one second.
                next_page = reply.next
                followed.add(next_page)

    def _reviews(self) -> _Events:
        """Read reviews through GraphQL, since REST lists them for only one pull request at a time."""
        since = _with_overlap(self._cursor.get("reviews"))
        order = {"field": "UPDATED_AT", "direction": "DESC"} if since else {"field": "CREATED_AT", "direction": "ASC"}
        # Pull requests are in the list of issues, which was just read. A later review updates its pull request
        # to a time after that list's last edit, so the next run can start from there.
        after, until = self._cursor.get("reviews_under_way") or (None, self._cursor.get("issues"))
        while True:
            pulls = as_map(self._query(_PULLS, after=after, order=order).get("pullRequests"))
            nodes = [as_map(node) for node in as_list(pulls.get("nodes")) if node]
            recent = [pull for pull in nodes if str(pull.get("updatedAt")) >= since]
            for pull in recent:
                yield from self._reviews_of(pull)
            if len(recent) < len(nodes) or not (after := _next_cursor(pulls, after)):
                break
            yield Checkpoint(cursor=self._cursor | {"reviews_under_way": [after, until]})
        yield Checkpoint(cursor=self._cursor | {"reviews": until, "reviews_under_way": None})

    def _reviews_of(self, pull: dict[str, Any]) -> _Events:
        number = pull.get("number")
        reviews = as_map(pull.get("reviews"))
        after = None
        while True:
            for review in map(as_map, as_list(reviews.get("nodes"))):
                if str(review.get("body") or "").strip() and review.get("state") != "PENDING":
                    yield _review(review, number)
            if not (after := _next_cursor(reviews, after)):
                return
            more = self._query(_MORE_REVIEWS, number=number, after=after)
            reviews = as_map(as_map(more.get("pullRequest")).get("reviews"))

    def _query(self, query: str, **variables: Any) -> dict[str, Any]:
        owner, name = self._repo.split("/")
        body = {"query": query + _REVIEWS, "variables": {"owner": owner, "name": name, **variables}}
        reply = as_map(self._client.post(graphql_address(self._api), body).data)
        repository = as_map(reply.get("data")).get("repository")
        if reply.get("errors") or not isinstance(repository, dict):
            errors = as_list(reply.get("errors")) or [{}]
            reason = str(as_map(errors[0]).get("message", "no reason given"))[:200]
            raise ProviderError(f"GitHub did not give the reviews ({reason}). Let the token read pull requests.")
        return repository


def _next_cursor(connection: dict[str, Any], last: str | None) -> str | None:
    page = as_map(connection.get("pageInfo"))
    if page.get("hasNextPage") and page.get("endCursor") in (None, last):
        raise ProviderError("GitHub's list of reviews never ends. Check --url.")
    return str(page["endCursor"]) if page.get("hasNextPage") else None


def _with_overlap(time: str | None) -> str:
    return f"{parse_time('A time from GitHub', time) - _OVERLAP:%Y-%m-%dT%H:%M:%SZ}" if time else ""


def _issue(row: dict[str, Any]) -> Item:
    pull = row.get("pull_request")
    state = "merged" if as_map(pull).get("merged_at") else row.get("state") or "open"
    reason = ""
    if state == "closed" and row.get("state_reason"):
        reason = " as " + row["state_reason"].replace("_", " ")
    labels = [as_map(label).get("name") or label for label in as_list(row.get("labels"))]
    noun = "Issue" if pull is None else "Pull request"
    return _episode(row, f"issues/{int(row['number'])}", f"Status: {state}{reason}.\n\n").replace(
        title=f"{noun} #{row['number']}: {row['title']}", tags=[noun.lower().replace(" ", "-"), state, *labels]
    )


def _comment(row: dict[str, Any]) -> Item:
    number = int(row["issue_url"].rpartition("/")[2])
    return _episode(row, f"issues/comments/{row['id']}", "").replace(
        parent=f"issues/{number}", title=f"#{number}", tags=["comment"]
    )


def _review_comment(row: dict[str, Any]) -> Item:
    number = int(row["pull_request_url"].rpartition("/")[2])
    line = row.get("original_line") or row.get("line")
    place = f"`{row['path']}`, line {line}" if line else f"`{row['path']}`"
    lead = f"On {place}:\n\n" if row.get("body") else ""
    return _episode(row, f"pulls/comments/{row['id']}", lead).replace(
        parent=f"issues/{number}", title=f"Pull request #{number}", tags=["review"], files=[row["path"]]
    )


def _review(review: dict[str, Any], number: object) -> Item:
    return Item(
        key=f"reviews/{review.get('id')}",
        text=f"{_VERDICTS.get(str(review.get('state')), 'Reviewed')}:\n\n{review['body']}",
        title=f"Pull request #{number}",
        parent=f"issues/{number}",
        url=review.get("url"),
        author=as_map(review.get("author")).get("login") or "ghost",
        created=review.get("submittedAt"),
        updated=review.get("updatedAt"),
        kind="episode",
        tags=["review"],
    )


def _episode(row: dict[str, Any], key: str, lead: str) -> Item:
    """The fields that issues and comments share. `lead` goes before the body."""
    return Item(
        key=key,
        text=lead + (row.get("body") or ""),
        url=row.get("html_url"),
        author=as_map(row.get("user")).get("login") or "ghost",
        created=row.get("created_at"),
        updated=row.get("updated_at"),
        kind="episode",
    )


def locate(repo: str, url: str | None) -> tuple[str, str]:
    """Return `owner/name` and the REST API's address, given that name or the repository's own address."""
    if not (found := _REPOSITORY.fullmatch(repo)):
        raise InvalidInputError("Give the repository as owner/name, or as its address.")
    web_site, ssh_host, name = found.groups()
    site = url_option(url or web_site or f"https://{ssh_host or 'github.com'}")
    if site.host in ("github.com", "www.github.com"):
        return name, _PUBLIC
    if site.path != "/" or site.host.startswith("api."):
        return name, str(site)
    if site.host.endswith(".ghe.com"):
        return name, f"https://api.{site.host}"
    return name, f"{site}/api/v3"


def graphql_address(api: str) -> str:
    return f"{api.removesuffix('/v3')}/graphql"


def find_token(api: str, variable: str | None) -> str | None:
    """Look for a token where `gh` does. github.com's token is never offered to another host."""
    host = url_option(api).host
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


class _GitHubClient(Client):
    """A client that knows the ways in which GitHub reports a rate limit."""

    def _rate_limit_wait(self, reply: Reply, earlier_limits: int) -> float | None:
        body = as_map(reply.data)
        headers = reply.headers
        errors = [as_map(error) for error in as_list(body.get("errors"))]
        names_a_limit = any("rate limit" in str(each.get("message")).lower() for each in (body, *errors))
        is_spent = headers.get("x-ratelimit-remaining") == "0"
        # A 403 may be a plain lack of permission, and GraphQL reports its limit with a 200.
        if not (
            reply.status == 429
            or (reply.status == 403 and (names_a_limit or is_spent or "retry-after" in headers))
            or (reply.status == 200 and bool(errors) and (names_a_limit or is_spent))
        ):
            return None
        if "retry-after" in headers:
            return retry_after(headers)
        if is_spent and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
            return max(int(reset[:12]) - reply.date.timestamp(), 0) + 1
        return 60.0 * 2.0**earlier_limits
