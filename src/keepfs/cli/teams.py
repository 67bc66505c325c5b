"""`team` and `key`, which reach the server named by KEEPFS_CONTROL_PLANE and KEEPFS_ADMIN_TOKEN."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from keepfs import InvalidInputError, NewerFormatError, NotFoundError
from keepfs.cli import render
from keepfs.cli.invocation import Invocation, declare_actions
from keepfs.disk.control import ControlPlane
from keepfs.disk.sizes import format_size, parse_size
from keepfs.errors import checking
from keepfs.model import limits, users
from keepfs.net.addresses import is_loopback
from keepfs.text.quotes import printable

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_NEEDS = (
    "\n\nIt needs KEEPFS_CONTROL_PLANE and KEEPFS_ADMIN_TOKEN, except beside a plain `keepfs serve` in this folder."
    "\nA project is TEAM/NAME, or NAME in a team of its own."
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
        "keepfs key create --project shop --api",
        "keepfs key create --project shop --api --user ann",
        "keepfs key revoke 3f9a1c0b7d2e",
    )
    parser.add_argument("--project", metavar="NAME", help="the one project that the key is for")
    parser.add_argument("--read-only", action="store_true", help="the key can pull and recall, but not write")
    parser.add_argument("--hosted-mcp", action="store_true", help="also turn hosted MCP on for the project")
    parser.add_argument("--api", action="store_true", help="the key can also call the memory API")
    parser.add_argument("--user", metavar="ID", help="with --api: it reaches only this user, and cannot sync")
    parser.add_argument("--name", help="what it is for, and the author of what it writes on the server")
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
            "members": (_members, "[TEAM]", "members, with their access"),
            "access": (_set_access, "TEAM MEMBER ACCESS", "make a member read-only, read-write or admin"),
            "role": (_set_role, "TEAM MEMBER ROLE", "set a role: member, or admin to manage the team on the web page"),
            "remove": (_remove, "TEAM MEMBER", "take a member off the team, and revoke the keys they have or made"),
            "delete-project": (_delete_project, "PROJECT", "erase a project from the server for good; needs --yes"),
            "delete": (_delete_team, "TEAM", "delete a team that has no projects left"),
        },
        "keepfs team project acme/shop --quota 1G",
        "keepfs team invite acme/shop dana",
        "keepfs team access acme dana read-only",
        "keepfs team remove acme dana",
        only_with={"dry_run": "remove", "project": "access"},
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
    parser.add_argument("--project", metavar="NAME", help="access: only to this project of the team")
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="ID",
        help="remove, access, role: do not revoke this key or invitation that they made; repeat for several",
    )
    parser.add_argument("--dry-run", action="store_true", help="remove: list what they made, and change nothing")
    parser.add_argument("-y", "--yes", action="store_true", help="delete-project: go ahead")


def _keys(call: Invocation) -> None:
    def row(key: Any) -> Sequence[object]:
        times = (key["expires_at"], key["last_used_at"], _maker(key))
        api = f"user {key['user']}" if key.get("user") else key.get("api") and "all users"
        name = f"{key['name']} (OAuth: {key['client']})" if key.get("client") else key["name"]
        return key["id"], key["project"]["name"], name, key["member"], _access(key), key["state"], *times, api

    header = "ID PROJECT NAME MEMBER ACCESS STATE EXPIRES USED MADE-BY API"
    _list(call, "keys", {"project": call.options.project}, header, row)


def _create_key(call: Invocation) -> None:
    options = call.options
    if not options.project:
        raise InvalidInputError("Say which project the key is for, with --project NAME.")
    if options.user is not None:
        if not options.api:
            raise InvalidInputError("--user binds only a key for the memory API. Add --api.")
        users.checked(options.user)
    body = {**call.given("project", "name", "member", "read_only", "hosted_mcp", "api", "user"), **_expiry(call)}
    control = _server()
    key = control.request("POST", "/v1/keys", body)
    if options.api and not key.get("api"):  # an older server ignores both options, and makes a key for everyone
        control.request("DELETE", f"/v1/keys/{key['id']}")
        raise NewerFormatError("This server is older than the memory API. Have it upgraded.")
    key["mcp_url"] = f"{control.url}/mcp" if key["project"]["hosted_mcp"] else None
    call.console.result(key, lambda: key["key"])
    if not call.console.as_json:
        hosted = f"\nHosted MCP is at {key['mcp_url']}, with it as the bearer token." if key["mcp_url"] else ""
        about = f"That is the {_access(key)} key {key['id']} of {key['project']['name']}. It is not shown again."
        use = f"Use it with `keepfs login {control.url} -`, or as KEEPFS_KEY."
        if options.api:
            use = f"Use it as KEEPFS_KEY for `Memory.connect`, or as the bearer token at {control.url}/v1/memory."
        call.console.note(f"{about}\n{use}{hosted}")


def _revoke_key(call: Invocation) -> None:
    key = _request("DELETE", "keys", call.options.arguments[0])
    call.console.result(key, lambda: printable(f"Revoked {key['id']} ({key['name']}) of {key['project']['name']}."))


def _teams(call: Invocation) -> None:
    _list(call, "teams", {}, "TEAM CREATED", lambda team: (team["name"], team["created_at"]))


def _projects(call: Invocation) -> None:
    def row(project: Any) -> Sequence[object]:
        sizes = map(format_size, (project["used_bytes"], project["quota_bytes"]))
        return project["name"], *sizes, "on" if project["hosted_mcp"] else "off", project["team"]

    _list(call, "projects", {"team": _first(call)}, "PROJECT USED QUOTA HOSTED-MCP TEAM", row)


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
    control = _server()
    project, member = options.arguments
    body: dict[str, object] = {"project": project, "member": member, **_expiry(call)}
    if options.admin:
        body["role"] = "admin"
    if options.read_only:
        body["read_only"] = True
    made = control.request("POST", "/v1/invitations", body)
    made["command"] = f"keepfs login {control.url} {made['invitation']}"
    call.console.result(made, lambda: printable(made["command"]))
    if not call.console.as_json:
        call.console.note(
            f"Send that to {member}, to run in their checkout. It gives {_access(made)} access, "
            f"and works once, until {made['expires_at']}."
        )


def _invitations(call: Invocation) -> None:
    def row(each: Any) -> Sequence[object]:
        terms = (each["role"], _access(each), each["expires_at"])
        return each["id"], each["project"]["name"], each["member"], *terms, _maker(each)

    _list(call, "invitations", {"project": _first(call)}, "ID PROJECT MEMBER ROLE ACCESS EXPIRES MADE-BY", row)


def _revoke_invitation(call: Invocation) -> None:
    _request("DELETE", "invitations", call.options.arguments[0])
    _done(call, "The invitation is void.")


def _members(call: Invocation) -> None:
    def row(member: Any) -> Sequence[object]:
        joined = (member["created_at"], member.get("invited_by"))
        return member["team"], member["name"], member["role"], *joined, _accesses(member)

    _list(call, "members", {"team": _first(call)}, "TEAM MEMBER ROLE JOINED INVITED-BY ACCESS", row)


def _set_role(call: Invocation) -> None:
    _change_member(call, {"role": call.options.arguments[2]})


def _set_access(call: Invocation) -> None:
    _change_member(call, {"access": call.options.arguments[2], **call.given("project")})


def _change_member(call: Invocation, change: dict[str, str]) -> None:
    team, name, _ = call.options.arguments
    member = _request("PATCH", "teams", team, "members", name, body={**change, "keep": call.options.keep})
    if not member:  # an older server does not say
        return _done(call, f"{name} has the role {change['role']} in {team}.")
    lines = [
        f"{name} has the role {member['role']} in {team}. Access: {_accesses(member) or 'no active key'}.",
        *_made_lines("Revoked", member["revoked"]),
    ]
    return call.console.result({"done": True, **member}, lambda: "\n".join(map(printable, lines)))


def _remove(call: Invocation) -> None:
    team, name = call.options.arguments
    everyone = _request("GET", "members", query={"team": [team]})["members"]
    if call.options.dry_run:
        result = {"done": False, "revoked": _not_kept(call, everyone)}
        lines = [f"Would remove {name} from {team}, and revoke their keys."]
        lines += _made_lines("Would revoke", result["revoked"])
    else:
        reply = _request("DELETE", "teams", team, "members", name, query={"keep": call.options.keep})
        result = {"done": True, "revoked": {}, **(reply or {})}
        lines = [f"Removed {name} from {team}, and revoked their keys. What they have pulled stays with them."]
        lines += _made_lines("Revoked", result["revoked"])
    if invited := [member["name"] for member in everyone if member.get("invited_by") == name]:
        lines.append(f"These members joined by their invitation, and stay: {', '.join(invited)}.")
    call.console.result(result, lambda: "\n".join(map(printable, lines)))


def _not_kept(call: Invocation, everyone: Sequence[Any]) -> dict[str, list[Any]]:
    """The keys and invitations that the member made, without those of --keep."""
    team, name = call.options.arguments
    for member in everyone:
        if member["name"] == name:
            made = member.get("made", {}).items()
            return {kind: [each for each in granted if each["id"] not in call.options.keep] for kind, granted in made}
    raise NotFoundError(f"The team {team} has no member {limits.echo(name)}. `keepfs team members` lists them.")


def _made_lines(verb: str, made: Any) -> list[str]:
    named = [(f"the key {key['id']} ({key['name']})", key) for key in made.get("keys", ())]
    named += [(f"the invitation {each['id']} for {each['member']}", each) for each in made.get("invitations", ())]
    return [
        f"{verb} {what} of {each['project']['name']}, which they {'made' if each['made_by'] else 'may have made'}."
        for what, each in named
    ]


def _accesses(member: Any) -> str:
    return ", ".join(f"{access} in {project}" for project, access in member.get("access", {}).items())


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


def _server() -> ControlPlane:
    """The server that the variables name or, if neither is set, the one on loopback whose data is in this folder."""
    if not (os.environ.get("KEEPFS_CONTROL_PLANE") or os.environ.get("KEEPFS_ADMIN_TOKEN")):
        data = Path(os.environ.get("KEEPFS_DATA_DIR") or "keepfs-data")
        with suppress(OSError, ValueError):
            url, token = ((data / name).read_text().strip() for name in ("address", "admin-token"))
            if is_loopback(urlsplit(url).hostname or ""):
                return ControlPlane(url, token)
    return ControlPlane.from_env()


def _request(method: str, *steps: str, body: object = None, query: Mapping[str, Sequence[str]] | None = None) -> Any:
    """Send a request to the route with these path segments, and return the reply's JSON."""
    if wrong := [step for step in steps if not step.strip(".") or "/" in step]:  # it would lead to another route
        raise InvalidInputError(f"{limits.echo(wrong[0])} is not a name. Use letters, digits and . _ @ + -.")
    path = "/".join(quote(step, safe="", errors="replace") for step in steps)
    if encoded := urlencode(query or {}, doseq=True, errors="replace"):
        path += f"?{encoded}"
    return _server().request(method, f"/v1/{path}", body)


def _list(
    call: Invocation, what: str, filters: dict[str, str | None], header: str, row: Callable[[Any], Sequence[object]]
) -> None:
    """Fetch /v1/`what`, and print it as a table under `header`, with `row` giving each item's cells."""
    query = urlencode({name: value for name, value in filters.items() if value}, errors="replace")
    reply = _server().request("GET", f"/v1/{what}?{query}")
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
    if granted["read_only"]:
        return "read-only"
    return "admin" if granted["role"] == "admin" else "read-write"


def _maker(granted: Any) -> str:
    return granted.get("made_by") or "unknown"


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
