"""`team` and `key`, which reach the server named by KEEPFS_CONTROL_PLANE and KEEPFS_ADMIN_TOKEN."""

from __future__ import annotations

import re
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from keepfs import InvalidInputError
from keepfs.cli import render
from keepfs.cli.invocation import Invocation, declare_actions
from keepfs.disk.control import ControlPlane
from keepfs.disk.sizes import format_size, parse_size
from keepfs.errors import checking
from keepfs.model import limits
from keepfs.text.quotes import printable

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_NEEDS = (
    "\n\nIt needs KEEPFS_CONTROL_PLANE and KEEPFS_ADMIN_TOKEN. A project is TEAM/NAME, or NAME in a team of its own."
)


def declare_key(parser: ArgumentParser) -> None:
    parser.description = f"{parser.description}{_NEEDS}"
    declare_actions(
        parser,
        {
            "list": (_keys, "", "list keys, including expired and revoked ones"),
            "create": (_create_key, "", "make a key for --project, and the project if it is new"),
            "revoke": (_revoke_key, "ID", "end a key, at once and on every server"),
        },
        "keepfs key create --project shop",
        "keepfs key create --project acme/shop --name support-bot --read-only --hosted-mcp --expires 90d",
        "keepfs key revoke 3f9a1c0b7d2e",
    )
    parser.add_argument("--project", metavar="NAME", help="the one project that the key is for")
    parser.add_argument("--read-only", action="store_true", help="the key can pull and recall, but not write")
    parser.add_argument("--hosted-mcp", action="store_true", help="also turn hosted MCP on for the project")
    parser.add_argument("--name", help="what it is for, and the author of what it writes over hosted MCP")
    parser.add_argument("--member", metavar="NAME", help="whose it is: it ends when they leave the team")
    parser.add_argument(
        "--expires",
        dest="expires_in_seconds",
        metavar="TIME",
        help="end it after this long, such as 12h or 90d (never)",
    )


def declare_team(parser: ArgumentParser) -> None:
    parser.description = f"{parser.description}{_NEEDS}"
    declare_actions(
        parser,
        {
            "list": (_teams, "", "teams"),
            "projects": (_projects, "[TEAM]", "projects, with their usage"),
            "project": (_set_project, "PROJECT", "create a project and its team, or change --quota or --hosted-mcp"),
            "invite": (_invite, "PROJECT MEMBER", "make a single-use invitation"),
            "invitations": (_invitations, "[PROJECT]", "invitations that can still be used"),
            "revoke-invitation": (_revoke_invitation, "ID", "void an invitation"),
            "members": (_members, "[TEAM]", "members, with their roles"),
            "role": (_set_role, "TEAM MEMBER ROLE", "set a role: member, or admin to manage the team on the web page"),
            "remove": (_remove, "TEAM MEMBER", "take a member off the team, and revoke their keys"),
            "delete-project": (_delete_project, "PROJECT", "erase a project from the server for good; needs --yes"),
            "delete": (_delete_team, "TEAM", "delete a team that has no projects left"),
        },
        "keepfs team project acme/shop --quota 1G",
        "keepfs team invite acme/shop dana",
        "keepfs team remove acme dana",
    )
    parser.add_argument(
        "--quota", dest="quota_bytes", metavar="SIZE", help="project: the most that its files may take (256M)"
    )
    parser.add_argument("--hosted-mcp", action=BooleanOptionalAction, help="project: serve it at /mcp, or stop")
    parser.add_argument("--read-only", action="store_true", help="invite: their key can only read")
    parser.add_argument("--admin", action="store_true", help="invite: they join as an admin of the team")
    parser.add_argument(
        "--expires", dest="expires_in_seconds", metavar="TIME", help="invite: void it after this long (7d)"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="delete-project: go ahead")


def _keys(call: Invocation) -> None:
    def row(key: Any) -> Sequence[object]:
        times = (key["expires_at"], key["last_used_at"])
        return key["id"], key["project"]["name"], key["name"], key["member"], _access(key), key["state"], *times

    header = "ID PROJECT NAME MEMBER ACCESS STATE EXPIRES USED"
    _list(call, "keys", {"project": call.options.project}, header, row)


def _create_key(call: Invocation) -> None:
    options = call.options
    if not options.project:
        raise InvalidInputError("Say which project the key is for, with --project NAME.")
    body = {**call.given("project", "name", "member", "read_only", "hosted_mcp"), **_expiry(call)}
    control = ControlPlane.from_env()
    key = control.request("POST", "/v1/keys", body)
    key["mcp_url"] = f"{control.url}/mcp" if key["project"]["hosted_mcp"] else None
    call.console.result(key, lambda: key["key"])
    if not call.console.as_json:
        hosted = f"\nHosted MCP is at {key['mcp_url']}, with it as the bearer token." if key["mcp_url"] else ""
        about = f"That is the {_access(key)} key {key['id']} of {key['project']['name']}. It is not shown again."
        call.console.note(f"{about}\nUse it with `keepfs login {control.url} -`, or as KEEPFS_KEY.{hosted}")


def _revoke_key(call: Invocation) -> None:
    key = _request("DELETE", "keys", call.options.arguments[0])
    call.console.result(key, lambda: printable(f"Revoked {key['id']} ({key['name']}) of {key['project']['name']}."))


def _teams(call: Invocation) -> None:
    _list(call, "teams", {}, "TEAM CREATED", lambda team: (team["name"], team["created_at"]))


def _projects(call: Invocation) -> None:
    def row(project: Any) -> Sequence[object]:
        sizes = map(format_size, (project["used_bytes"], project["quota_bytes"]))
        return project["name"], *sizes, "on" if project["hosted_mcp"] else "off"

    _list(call, "projects", {"team": _first(call)}, "PROJECT USED QUOTA HOSTED-MCP", row)


def _set_project(call: Invocation) -> None:
    with checking("quota_bytes"):
        quota = None if call.options.quota_bytes is None else parse_size(call.options.quota_bytes)
    project = _request("PUT", *_project_path(call), body={"quota_bytes": quota, "hosted_mcp": call.options.hosted_mcp})
    about = (
        f"a quota of {format_size(project['quota_bytes'])}, and hosted MCP {'on' if project['hosted_mcp'] else 'off'}"
    )
    call.console.result(project, lambda: printable(f"{project['name']} has {about}."))


def _invite(call: Invocation) -> None:
    options = call.options
    control = ControlPlane.from_env()
    project, member = options.arguments
    body = {"project": project, "member": member, "role": "admin" if options.admin else "member"}
    made = control.request("POST", "/v1/invitations", {**body, "read_only": options.read_only, **_expiry(call)})
    made["command"] = f"keepfs login {control.url} {made['invitation']}"
    call.console.result(made, lambda: printable(made["command"]))
    if not call.console.as_json:
        call.console.note(
            f"Send that to {member}, to run in their checkout. It works once, until {made['expires_at']}."
        )


def _invitations(call: Invocation) -> None:
    def row(each: Any) -> Sequence[object]:
        return each["id"], each["project"]["name"], each["member"], each["role"], _access(each), each["expires_at"]

    _list(call, "invitations", {"project": _first(call)}, "ID PROJECT MEMBER ROLE ACCESS EXPIRES", row)


def _revoke_invitation(call: Invocation) -> None:
    _request("DELETE", "invitations", call.options.arguments[0])
    _done(call, "The invitation is void.")


def _members(call: Invocation) -> None:
    fields = ("team", "name", "role", "created_at")
    _list(call, "members", {"team": _first(call)}, "TEAM MEMBER ROLE JOINED", lambda each: [each[f] for f in fields])


def _set_role(call: Invocation) -> None:
    team, member, role = call.options.arguments
    _request("PATCH", "teams", team, "members", member, body={"role": role})
    _done(call, f"{member} has the role {role} in {team}.")


def _remove(call: Invocation) -> None:
    team, member = call.options.arguments
    _request("DELETE", "teams", team, "members", member)
    _done(call, f"Removed {member} from {team}, and revoked their keys. What they have pulled stays with them.")


def _delete_project(call: Invocation) -> None:
    if not call.options.yes:
        raise InvalidInputError(
            "This erases the project's files and keys from the server for good. Add --yes to do it."
        )
    _request("DELETE", *_project_path(call))
    _done(call, "The project is erased from the server. Each store keeps its own files.")


def _delete_team(call: Invocation) -> None:
    _request("DELETE", "teams", call.options.arguments[0])
    _done(call, "The team is deleted.")


def _request(method: str, *steps: str, body: object = None) -> Any:
    """Send a request to the route with these path segments, and return the reply's JSON."""
    if wrong := [step for step in steps if not step.strip(".") or "/" in step]:  # it would lead to another route
        raise InvalidInputError(f"{limits.echo(wrong[0])} is not a name. Use letters, digits and . _ @ + -.")
    path = "/".join(quote(step, safe="", errors="replace") for step in steps)
    return ControlPlane.from_env().request(method, f"/v1/{path}", body)


def _list(
    call: Invocation, what: str, filters: dict[str, str | None], header: str, row: Callable[[Any], Sequence[object]]
) -> None:
    """Fetch /v1/`what`, and print it as a table under `header`, with `row` giving each item's cells."""
    query = urlencode({name: value for name, value in filters.items() if value}, errors="replace")
    reply = ControlPlane.from_env().request("GET", f"/v1/{what}?{query}")
    cells = [header.split(), *([printable(str(cell or "-")) for cell in row(each)] for each in reply[what])]
    call.console.result(reply, lambda: render.columns(cells) if reply[what] else f"There are no {what}.")


def _done(call: Invocation, message: str) -> None:
    call.console.result({"done": True}, lambda: printable(message))


def _project_path(call: Invocation) -> tuple[str, ...]:
    team, slash, name = call.options.arguments[0].rpartition("/")
    return "teams", team if slash else "default", "projects", name


def _first(call: Invocation) -> str | None:
    """The action's first argument, or None."""
    return next(iter(call.options.arguments), None)


def _access(granted: Any) -> str:
    return "read-only" if granted["read_only"] else "read-write"


def _expiry(call: Invocation) -> dict[str, float]:
    """--expires as a field of a request, or no field if it was not given."""
    text = call.options.expires_in_seconds
    if text is None:
        return {}
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?) ?([smhdwy])", text.strip().lower())
    if not found or not float(found[1]):
        message = f"{limits.echo(text)} is not a length of time. Give one such as 30m, 12h, 90d or 1y."
        raise InvalidInputError(message).about("expires_in_seconds", called="")
    return {"expires_in_seconds": float(found[1]) * _UNITS[found[2]]}
