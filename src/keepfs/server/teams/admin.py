"""The routes behind `keepfs team` and `keepfs key`. They take the admin token."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field, StrictBool, WithJsonSchema

from keepfs.errors import InvalidInputError
from keepfs.model import users
from keepfs.model.value import plain
from keepfs.server.control.access import require_admin
from keepfs.server.control.disks import Bytes
from keepfs.server.teams.roster import NAME
from keepfs.server.teams.services import TheTeams

router = APIRouter(prefix="/v1", tags=["teams"], dependencies=[Depends(require_admin)])

Json = dict[str, Any]
Role = Literal["member", "admin"]
# These patterns are only for /openapi.json. The roster checks names, with a better message.
Name = Annotated[str, WithJsonSchema({"type": "string", "pattern": f"^{NAME}$"})]
ProjectName = Annotated[str, WithJsonSchema({"type": "string", "pattern": f"^({NAME}/)?{NAME}$"})]
Seconds = Annotated[float, Field(strict=True, gt=0, le=3650 * 86400)]


class ProjectChange(BaseModel):
    hosted_mcp: StrictBool | None = None
    quota_bytes: Bytes | None = None


_KEEP = "The ids of keys and invitations that the member made, and that are not to be revoked"


class MemberChange(BaseModel):
    role: Role | None = Field(None, description="Give this or `access`")
    access: Literal["read-only", "read-write", "admin"] | None = None
    project: ProjectName | None = Field(None, description="Where `access` applies; otherwise in each of their projects")
    keep: list[str] = Field([], description=_KEEP)


class NewKey(BaseModel):
    project: ProjectName
    name: Name | None = Field(None, description="The author of what it writes over hosted MCP")
    member: Name | None = None
    read_only: StrictBool = False
    hosted_mcp: StrictBool = Field(False, description="Turns hosted MCP on for the project")
    api: StrictBool = Field(False, description="It may call the memory API")
    user: str | None = Field(None, description="With `api`: the one user whom it reaches. A null is refused")
    expires_in_seconds: Seconds | None = None


class NewInvitation(BaseModel):
    project: ProjectName
    member: Name
    role: Role | None = Field(None, description="If it is not given, the role that they have, or `member`")
    read_only: StrictBool | None = Field(None, description="If it is not given, as they have it, or false")
    expires_in_seconds: Seconds | None = Field(None, description="A week, if it is not given")


@router.get("/teams")
def list_teams(teams: TheTeams) -> Json:
    return {"teams": plain(teams.roster.teams())}


@router.delete("/teams/{team}", status_code=204)
def delete_team(teams: TheTeams, team: Name) -> None:
    teams.roster.delete_team(team)


@router.get("/projects")
def list_projects(teams: TheTeams, team: Name | None = None) -> Json:
    return {"projects": plain(teams.roster.projects(team))}


@router.put("/teams/{team}/projects/{project}")
def set_project(teams: TheTeams, team: Name, project: Name, body: ProjectChange) -> Json:
    """Changes a project's settings. The project and its team are created if they are new."""
    changed = teams.roster.set_project(f"{team}/{project}", hosted_mcp=body.hosted_mcp, quota_bytes=body.quota_bytes)
    return changed.as_dict()


@router.delete("/teams/{team}/projects/{project}", status_code=204)
def delete_project(teams: TheTeams, team: Name, project: Name) -> None:
    """Deletes a project, and erases its files for good."""
    gone = teams.roster.delete_project(f"{team}/{project}")
    teams.hosting.drop(gone.id)
    teams.collector.rewrite(gone.id)


@router.get("/members")
def list_members(teams: TheTeams, team: Name | None = None) -> Json:
    return {"members": plain(teams.members.list(team))}


@router.patch("/teams/{team}/members/{member}")
def change_member(teams: TheTeams, team: Name, member: Name, body: MemberChange) -> Json:
    """Changes a member's role or access. Of what they made, all that gives more than they now have is `revoked`."""
    changed, revoked = teams.members.change(
        team, member, role=body.role, access=body.access, project=body.project, keep=body.keep
    )
    return {**changed.as_dict(), "revoked": revoked.as_dict()}


@router.delete("/teams/{team}/members/{member}")
def remove_member(
    teams: TheTeams, team: Name, member: Name, keep: Annotated[list[str] | None, Query(description=_KEEP)] = None
) -> Json:
    """Removes a member with their keys and invitations. Those that they made for others are `revoked` too."""
    return {"revoked": teams.members.remove(team, member, keep=keep or ()).as_dict()}


@router.get("/keys")
def list_keys(teams: TheTeams, project: ProjectName | None = None) -> Json:
    return {"keys": plain(teams.keyring.keys(project))}


@router.post("/keys")
def create_key(teams: TheTeams, body: NewKey) -> Json:
    """Creates a key, and its project too unless a member is named. The secret in `key` is never shown again."""
    if "user" in body.model_fields_set:
        users.checked(body.user)
        if not body.api:
            raise InvalidInputError("Only a key for the memory API is bound to a user. Add --api.")
    if body.member is None:
        teams.roster.set_project(body.project)
    key, secret = teams.keyring.create_key(
        body.project,
        name=body.name,
        member=body.member,
        read_only=body.read_only,
        seconds=body.expires_in_seconds,
        api=body.api,
        user=body.user,
    )
    if body.hosted_mcp:
        key = key.replace(project=teams.roster.set_project(body.project, hosted_mcp=True))
    return {"key": secret, **key.as_dict()}


@router.delete("/keys/{key_id}")
def revoke_key(teams: TheTeams, key_id: str) -> Json:
    return teams.keyring.revoke_key(key_id).as_dict()


@router.get("/invitations")
def list_invitations(teams: TheTeams, project: ProjectName | None = None) -> Json:
    return {"invitations": plain(teams.keyring.invitations(project))}


@router.post("/invitations")
def invite(teams: TheTeams, body: NewInvitation) -> Json:
    """Creates an invitation. The secret in `invitation` is never shown again."""
    invitation, secret = teams.keyring.invite(
        body.project, body.member, role=body.role, read_only=body.read_only, seconds=body.expires_in_seconds
    )
    return {"invitation": secret, **invitation.as_dict()}


@router.delete("/invitations/{invitation_id}", status_code=204)
def revoke_invitation(teams: TheTeams, invitation_id: str) -> None:
    teams.keyring.revoke_invitation(invitation_id)
