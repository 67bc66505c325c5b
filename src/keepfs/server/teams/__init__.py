"""Teams on the server: who they are, the replicas that `sync` talks to, and hosted MCP.

After `install`, `app.state.teams` is a `Teams`. Its methods block, so call them in a worker thread; they raise
KeepfsErrors, and record what they change in the audit log. None of them checks who is asking.

    teams.keyring.authenticate(secret) -> Key | None      .project, .member, .role, .read_only, .name
    teams.keyring.still_good(key.id) -> Key | None        ask on each request of a signed-in visitor
    teams.keyring.keys(project), .create_key(project, member=), .revoke_key(id, project=)
    teams.keyring.invitations(project), .invite(project, member), .revoke_invitation(id, project=)
    teams.roster.teams(), .projects(team), .members(team), .set_role(team, member, role), .remove_member(team, member)

    with teams.hosting.opened(key, write=True, as_person=True) as memory:
        memory.review.approve(id)                         in everyone's next pull once the block has ended

A `project` argument is `key.project.name`. Someone with no key of their own, such as the admin, opens a project with
`visitor_key(project, name)`. records.py has the fields of each result.
"""

from __future__ import annotations

from fastapi import FastAPI

from keepfs.server.services import Services
from keepfs.server.teams import admin_routes, mcp_route, sync_routes
from keepfs.server.teams.parts import Teams
from keepfs.server.teams.roster import ADMIN, Invitation, Key, Member, Project, Team, visitor_key

__all__ = ["ADMIN", "Invitation", "Key", "Member", "Project", "Team", "Teams", "install", "visitor_key"]


def install(app: FastAPI, services: Services) -> None:
    app.state.teams = teams = Teams(services)
    app.state.lifespans.append(teams.looked_after)
    app.include_router(admin_routes.router)
    app.include_router(sync_routes.router)
    mcp_route.install(app, teams)
