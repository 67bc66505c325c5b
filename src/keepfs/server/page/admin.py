"""The pages for admins: projects, members, keys and disks.

The admin token opens all of them. A team's admin manages that team's members, and the keys of the project that their
own key is for.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, func, select
from starlette.responses import Response
from starlette.routing import Route

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.model.fields import one_of
from keepfs.server.page.site import ROOT, ServerSite, admitted, base_of
from keepfs.server.storage.tables import disks, owners
from keepfs.server.teams.roster import (
    ACCESSES,
    ADMIN,
    MEMBER,
    READ_ONLY,
    READ_WRITE,
    THE_TOKEN,
    Invitation,
    Key,
    Project,
)
from keepfs.web.page import Page, as_refusal, route
from keepfs.web.site import Refusal

_PER_PAGE = 50
_LAST_PAGE = 1_000_000
_MOST_BUDGETS = 20

_MOST_DAYS = 3650
_KEEP = "keep-"
"""Starts the name of a ticked box, before the id of the key or invitation to keep."""


class TeamPages:
    def __init__(self, site: ServerSite) -> None:
        self._site = site
        self._roster = site.teams.roster
        self._team_members = site.teams.members
        self._keyring = site.teams.keyring

    def routes(self) -> list[Route]:
        views = {"/projects": self._projects, "/members": self._members, "/keys": self._keys}
        actions = {
            "/projects": self._add_project,
            "/members": self._invite,
            "/members/role": self._set_role,
            "/members/access": self._set_access,
            "/members/remove": self._remove_member,
            "/members/withdraw": self._withdraw,
            "/keys": self._create_key,
            "/keys/revoke": self._revoke_key,
        }
        return [
            *(route(self._site, path, view) for path, view in views.items()),
            *(route(self._site, path, action, post=True) for path, action in actions.items()),
        ]

    def _projects(self, page: Page, error: KeepfsError | None = None) -> Response:
        admitted(page, "projects")
        return _form_page(page, "projects", error, base_of=base_of, **_paged(page, self._roster.projects()))

    def _add_project(self, page: Page) -> Response:
        admitted(page, "projects")
        try:
            project = self._roster.set_project(page.form.get("name", "").strip())
        except KeepfsError as error:
            return self._projects(page, error)
        return page.redirect(f"{base_of(project)}/")

    def _members(
        self, page: Page, error: KeepfsError | None = None, invited: Invitation | None = None, secret: str = ""
    ) -> Response:
        key = admitted(page, "members")
        return _form_page(
            page,
            "members",
            error,
            invitations=self._keyring.invitations(key.project.name if key else None),
            projects=self._projects_for(key),
            invited=invited,
            command=f"keepfs login {page.request.url.scheme}://{page.request.url.netloc} {secret}",
            **_paged(page, self._team_members.list(key.project.team if key else None)),
        )

    def _invite(self, page: Page) -> Response:
        key = admitted(page, "members")
        try:
            access = one_of("access", page.form.get("access", READ_WRITE), ACCESSES)
            invited, secret = self._keyring.invite(
                _project(page, key),
                page.form.get("member", "").strip(),
                role=ADMIN if access == ADMIN else MEMBER,
                read_only=access == READ_ONLY,
                by=_maker(key),
            )
        except KeepfsError as error:
            return self._members(page, error)
        return self._members(page, None, invited, secret)

    def _set_role(self, page: Page) -> Response:
        key = admitted(page, "members")
        return self._change_member(page, role=page.form.get("role", ""), project=key.project.name if key else None)

    def _set_access(self, page: Page) -> Response:
        """The button that was pressed has an access and a project as its value."""
        access, _, project = page.form.get("access", "").partition(" ")
        key = admitted(page, "members")
        if key and project != key.project.name:
            raise Refusal(404, "There is no such project", "Or it is not the one that your key is for.")
        return self._change_member(page, access=access, project=project or None)

    def _change_member(self, page: Page, **change: str | None) -> Response:
        key = admitted(page, "members")
        team, name = _team(page, key), page.form.get("member", "")
        _, revoked = self._team_members.change(team, name, **change, keep=self._kept(page, key), by=_maker(key))
        if key and key.member == name:  # they may have given up this page
            return page.redirect(f"{ROOT}/")
        return page.redirect(f"{ROOT}/members?done={'lower' if revoked.keys or revoked.invitations else 'access'}")

    def _remove_member(self, page: Page) -> Response:
        key = admitted(page, "members")
        team, name = _team(page, key), page.form.get("member", "")
        revoked = self._team_members.remove(team, name, keep=self._kept(page, key), by=_maker(key))
        return page.redirect(
            f"{ROOT}/members?done={'remove-made' if revoked.keys or revoked.invitations else 'remove'}"
        )

    def _kept(self, page: Page, key: Key | None) -> set[str]:
        """The ids that are ticked. A team's admin may keep only what is for their own project."""
        ticked = {name.removeprefix(_KEEP) for name in page.form if name.startswith(_KEEP)}
        if key and ticked:
            own = {each.id for each in self._keyring.keys(key.project.name)}
            own |= {each.id for each in self._keyring.invitations(key.project.name)}
            if not ticked <= own:
                raise Refusal(404, "There is no such key or invitation", "Nothing was changed. Reload the list.")
        return ticked

    def _withdraw(self, page: Page) -> Response:
        key = admitted(page, "members")
        self._keyring.revoke_invitation(page.form.get("id", ""), project=key.project.name if key else None)
        return page.redirect(f"{ROOT}/members?done=withdraw")

    def _keys(self, page: Page, error: KeepfsError | None = None, secret: str = "") -> Response:
        key = admitted(page, "keys")
        newest = self._keyring.keys(key.project.name if key else page.text("project") or None)[::-1]
        keys = sorted(newest, key=lambda each: each.state != "active")
        return _form_page(page, "keys", error, projects=self._projects_for(key), secret=secret, **_paged(page, keys))

    def _create_key(self, page: Page) -> Response:
        key = admitted(page, "keys")
        try:
            _, secret = self._keyring.create_key(
                _project(page, key),
                name=page.form.get("name", "").strip() or None,
                read_only=page.form.get("access") != READ_WRITE,
                seconds=_seconds(page.form.get("days", "")),
                by=_maker(key),
            )
        except KeepfsError as error:
            return self._keys(page, error)
        return self._keys(page, None, secret)

    def _revoke_key(self, page: Page) -> Response:
        key = admitted(page, "keys")
        self._keyring.revoke_key(page.form.get("id", ""), project=key.project.name if key else None)
        return page.redirect(f"{ROOT}/keys?done=revoke")

    def _projects_for(self, key: Key | None) -> list[Project]:
        return [key.project] if key else self._roster.projects()


class DiskPages:
    """The list of disks, with what each holds and who has its lease."""

    def __init__(self, site: ServerSite) -> None:
        self._site = site

    def routes(self) -> list[Route]:
        return [route(self._site, "/disks", self._disks)]

    def _disks(self, page: Page) -> Response:
        admitted(page, "disks")
        number = _page_number(page)
        wanted = page.text("q")
        chosen: list[ColumnElement[bool]] = [disks.c.agent.is_not(None)]
        if wanted:
            wanted = wanted.replace("\0", "")
            chosen.append(disks.c.agent.contains(wanted, autoescape=True) | (disks.c.owner == wanted))
        is_leased = disks.c.session.is_not(None) & (disks.c.lease_until > time.time())
        listing = select(disks, is_leased.label("is_leased")).where(*chosen).order_by(is_leased.desc(), disks.c.agent)
        totals = select(func.count(), func.count().filter(is_leased), func.sum(disks.c.used)).where(*chosen)
        budgets = select(owners).where(
            owners.c.budget.is_not(None), owners.c.id.in_(select(disks.c.owner).where(*chosen))
        )
        with self._site.services.database.reading() as connection:
            rows = connection.execute(listing.limit(_PER_PAGE).offset((number - 1) * _PER_PAGE)).all()
            count, leased, used = connection.execute(totals).one()
            fullest = connection.execute(budgets.order_by(owners.c.budget - owners.c.used).limit(_MOST_BUDGETS)).all()
        return page.render(
            "server/disks.html",
            rows=rows,
            budgets=fullest,
            totals={"disks": count, "leased": leased, "used": int(used or 0)},
            moment=lambda seconds: datetime.fromtimestamp(seconds, UTC),
            number=number,
            more=count > number * _PER_PAGE,
        )


def _form_page(page: Page, section: str, error: KeepfsError | None, **values: Any) -> Response:
    """A section's page. After an error, its form comes back as it was filled in."""
    status = as_refusal(error).status if error else 200
    return page.render(f"server/{section}.html", status, error=str(error or ""), **values)


def _seconds(days: str) -> int | None:
    if days in ("", "never"):
        return None
    if not (days.isascii() and days.isdigit() and len(days) < 5):
        raise InvalidInputError(f"A key expires in 1 to {_MOST_DAYS:,} days, or never.")
    return int(days) * 86400


def _project(page: Page, key: Key | None) -> str:
    return _form_field(page, "project", key.project.name if key else None)


def _team(page: Page, key: Key | None) -> str:
    return _form_field(page, "team", key.project.team if key else None)


def _maker(key: Key | None) -> str:
    return key.member if key and key.member else THE_TOKEN


def _form_field(page: Page, field: str, only: str | None) -> str:
    """The form's value for `field`. It is refused if the visitor is limited to `only` and it is anything else."""
    given = page.form.get(field, "")
    if only is not None and given != only:
        raise Refusal(404, f"There is no such {field}", "Or it is not the one that your key is for.")
    return given


def _paged(page: Page, rows: Sequence[object]) -> dict[str, Any]:
    """The template's values for the requested page of a list."""
    number = _page_number(page)
    end = number * _PER_PAGE
    return {"rows": rows[end - _PER_PAGE : end], "number": number, "more": len(rows) > end}


def _page_number(page: Page) -> int:
    return page.number("page", 1, _LAST_PAGE) or 1
