"""Who made each key and invitation, a team for each project that has a short name, and what shows a damaged pack."""

from __future__ import annotations

from itertools import count
from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Text, false, text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("project_keys", Column("maker", Text))
    op.add_column("project_invitations", Column("maker", Text))
    op.add_column("team_members", Column("inviter", Text))
    op.add_column("team_members", Column("admin_before_makers", Boolean, nullable=False, server_default=false()))
    op.add_column("project_packs", Column("damaged", Boolean, nullable=False, server_default=false()))
    op.add_column("project_packs", Column("checksum", Text))
    op.add_column("projects", Column("short_name", Text))
    op.create_index("projects_by_short_name", "projects", ["short_name"], unique=True)
    _run("UPDATE team_members SET admin_before_makers = (role = 'admin')")
    _split_the_default_team()


def _split_the_default_team() -> None:
    """Gives each project of the team `default` a team of its own, with the members who have a key for it."""
    members = _run("SELECT * FROM team_members WHERE team = 'default'").all()
    taken = set(_run("SELECT name FROM teams").scalars())
    team_of = {}
    for project in _run("SELECT * FROM projects WHERE team = 'default' ORDER BY created").all():
        names = (project.name if number == 1 else f"{project.name[:56]}-{number}" for number in count(1))
        team = team_of[project.id] = next(name for name in names if name not in taken)
        taken.add(team)
        _run("INSERT INTO teams (name, created) VALUES (:team, :created)", team=team, created=project.created)
        _run("UPDATE projects SET team = :team, short_name = name WHERE id = :id", team=team, id=project.id)
    for member in members:
        _move_member(member, team_of)
    _run("DELETE FROM teams WHERE name = 'default' AND name NOT IN (SELECT team FROM team_members)")


def _move_member(member: Any, team_of: dict[str, str]) -> None:
    """A member who never had a key for any of the projects stays where they are.

    Nothing says which project an admin was meant to manage, so they keep the first that they can write to.
    """
    theirs = _run("SELECT * FROM project_keys WHERE member = :name ORDER BY created", name=member.name)
    # A key that was revoked before they joined is from an earlier membership.
    keys = [key for key in theirs if key.project in team_of and not (key.revoked and key.revoked < member.created)]
    if not keys:
        return
    managed = next((key for key in keys if not key.read_only and not key.revoked), keys[0]).project
    _run("DELETE FROM team_members WHERE team = 'default' AND name = :name", name=member.name)
    for project in {key.project for key in keys}:
        _run(
            "INSERT INTO team_members (team, name, role, created, admin_before_makers) "
            "VALUES (:team, :name, :role, :created, :was_admin)",
            team=team_of[project],
            name=member.name,
            role=member.role if project == managed else "member",
            created=member.created,
            was_admin=member.role == "admin",
        )


def _run(statement: str, **values: Any) -> Any:
    return op.get_bind().execute(text(statement), values)
