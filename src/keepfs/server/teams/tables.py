"""The tables of teams. Times are seconds since 1970, and hashes are SHA-256 in hex.

No table holds a file's contents or its name: both are in packs, which can be encrypted, and erased for certain.
"""

from __future__ import annotations

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Table, Text, UniqueConstraint, false, text

from keepfs.server.storage.tables import metadata


def _key(name: str) -> Column[str]:
    return Column(name, Text, primary_key=True)


def _text(name: str, *, index: bool = False) -> Column[str]:
    return Column(name, Text, nullable=False, index=index)


def _number(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, default=0)


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, default=False)


def _time(name: str) -> Column[float]:
    return Column(name, Double, nullable=False)


def _owner() -> Column[str]:
    return Column("owner", Text, nullable=False, server_default="")


teams = Table("teams", metadata, _key("name"), _time("created"))

members = Table(
    "team_members",
    metadata,
    _key("team"),
    _key("name"),
    _text("role"),
    _time("created"),
    Column("inviter", Text),  # the maker of the invitation that they joined with
    _flag("admin_before_makers"),  # so they may have made keys and invitations whose maker is null
)

projects = Table(
    "projects",
    metadata,
    _key("id"),  # random, so that a deleted project's id is never used again
    _text("team"),
    _text("name"),
    _time("created"),
    _flag("hosted_mcp"),
    _number("quota"),
    _number("used"),  # the bytes that its files count against the quota
    _number("stored"),  # the bytes of all its contents, including uploads and replaced versions
    _number("sequence"),  # each change to a file takes the next number
    _number("purged"),  # the sequence of the latest purge
    Column("short_name", Text),  # its name again, if it was made without naming a team
    UniqueConstraint("team", "name", name="projects_by_name"),
    Index("projects_by_short_name", "short_name", unique=True),
)

keys = Table(
    "project_keys",
    metadata,
    _key("hash"),
    Column("id", Text, nullable=False, unique=True),
    _text("project", index=True),
    _text("name"),
    Column("member", Text),
    _flag("read_only"),
    _time("created"),
    Column("expires", Double),
    Column("revoked", Double),
    Column("last_used", Double),
    Column("rested", Double),  # when its allowance of hosted requests will be full again
    Column("maker", Text),  # a member's name, or "admin token"; null if it is older than schema 0003
    Column("api", Boolean, nullable=False, server_default=false()),
    Column("bound_user", Text),  # the one user whom it reaches
    Column("parent", Text),  # the id of the application's key that minted it, and that it ends with
    Column("client", Text),  # the name of the OAuth client, if the row stands for a grant
    Column("signer", Text),  # the id of the key that signed in to make that grant
    Index("project_keys_by_parent", "parent", "expires"),
    Index("project_keys_by_user", "bound_user"),
)

invitations = Table(
    "project_invitations",
    metadata,
    _key("hash"),
    Column("id", Text, nullable=False, unique=True),
    _text("project", index=True),
    _text("member"),
    _text("role"),
    _flag("read_only"),
    _time("created"),
    _time("expires"),
    Column("maker", Text),
)

files = Table(
    "project_files",
    metadata,
    _key("project"),
    _key("key"),  # the hash of its path, which is itself stored as a content
    Column("hash", Text),  # null once it is deleted: the row stays, so that no replica brings it back
    _number("size"),
    _number("modified"),
    _text("past"),  # the starts of its earlier hashes
    _number("sequence"),  # 0 from a user's commit until that is settled
    _flag("hosted_only"),  # a session, a message or a private memory of hosted MCP, which no pull gets
    Column("memory", Text),  # a digest of its id, if it is a memory
    Column("affects", Text),  # the same for each memory that it is an event about or corrects; null if not yet noted
    _owner(),
    Index("project_files_by_sequence", "project", "sequence"),
    Index("project_files_by_owner", "project", "owner", "sequence"),
    Index("project_files_by_hash", "project", "hash"),
    Index("project_files_by_memory", "project", "memory"),
    sqlite_with_rowid=False,
)

owners = Table(
    "project_owners",
    metadata,
    _key("project"),
    _key("owner"),  # a digest of a user's id, or "" for the project's own files
    _text("token"),  # changes with any of its files
    _text("epoch"),  # changes when the servers must throw away their copies, as after a purge
    _flag("unsettled"),  # it has files with no sequence number yet
    _number("used"),  # what those add to the project's `used`
    _number("stored"),  # and to its `stored`
    _number("loose"),  # the packs that it has written since they were last joined
    Column("vectors", Text),  # the hash of a content with its memories' vectors, which may be lost at any time
    Index("project_owners_unsettled", "unsettled", "project"),
    sqlite_with_rowid=False,
)

history = Table(
    "project_history",
    metadata,
    _key("project"),
    _key("key"),
    _key("hash"),
    _number("modified"),
    _time("ended"),  # when this version was deleted or replaced
    _text("ended_by"),  # the name of the key that did it
    _flag("deleted"),  # it is the last version of a file that is deleted now
    _owner(),
    Index("project_history_by_owner", "project", "owner"),
    Index("project_history_by_hash", "project", "hash"),
    sqlite_with_rowid=False,
)

commits = Table(
    "project_commits",
    metadata,
    _key("project"),
    Column("last", BigInteger, primary_key=True, autoincrement=False),
    _number("first"),
    _text("token"),  # random, so that a cursor from a history that a restored backup lost is recognised
    _time("created"),
    sqlite_with_rowid=False,
)

# A project may read a content only if it has a row here.
contents = Table(
    "project_contents",
    metadata,
    _key("project"),
    _key("hash"),
    _text("pack", index=True),
    _number("start"),
    _number("size"),
    Column("uploaded", Double),  # null once a commit has named it
    _owner(),  # of the file that named it last
    Index("project_contents_by_owner", "project", "owner"),
    sqlite_with_rowid=False,
)

packs = Table(
    "project_packs",
    metadata,
    _key("id"),
    _text("project"),
    _number("size"),  # the size of its contents, before compression
    _flag("encrypted"),
    _flag("dirty"),  # it holds bytes that no row names, and waits to be rewritten
    _flag("damaged"),  # its object is missing or unreadable, so its contents wait for a client to send them again
    Column("checksum", Text),  # the hash of its object, which needs no key to check; null if older than schema 0003
    _owner(),  # the user whose commits wrote it. One of the project's may hold anyone's contents
    Index("project_packs_by_owner", "project", "damaged", "owner"),
    Index("project_packs_dirty", "dirty", "project"),
)

# Each change to keys, invitations and members, as the chunk store also has it.
access_changes = Table("access_changes", metadata, _key("id"), _text("body"))

# Each write that came with an idempotency key. `server/api/replays.py` says why no column gives a text away.
api_writes = Table(
    "api_writes",
    metadata,
    _key("id"),
    _text("answer"),
    Column("created", Double, nullable=False, index=True),
)

# The jobs that extract facts from conversations. They hold ids, and no text.
_IS_OPEN = text("due IS NOT NULL")
fact_jobs = Table(
    "fact_jobs",
    metadata,
    _key("project"),
    _key("id"),
    _text("lane"),  # a digest of its user, whose jobs run in order
    _text("key_id"),
    _text("agent"),  # that key's name
    _text("body"),  # the `Job`, as JSON
    _number("attempts"),
    _flag("is_running"),
    _time("created"),
    _time("updated"),
    Column("due", Double),  # when a server may claim it, as its pause or its lease ends; null once it has ended
    Index("fact_jobs_by_due", "due", "updated"),
    Index("open_fact_jobs", "project", "lane", "created", sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN),
)

oauth_clients = Table(
    "oauth_clients",
    metadata,
    _key("id"),
    Column("secret", Text),  # its hash; null for a public client
    _text("about"),  # what it registered, as JSON
    _time("used"),
)

# The code and the tokens are hashes. `server/teams/grants.py` says how they are used.
oauth_grants = Table(
    "oauth_grants",
    metadata,
    _key("id"),  # also that of its row of `keys`, once the code is spent
    _text("signer", index=True),
    _text("client"),
    _text("name"),
    _flag("read_only"),
    _text("terms"),  # the PKCE challenge, the redirect and the resource, as JSON
    _text("code", index=True),
    Column("family", Text, index=True),  # null until the code is spent
    Column("refresh", Text),
    Column("access", Text, index=True),
    Column("access_expires", Double),
    Column("former_access", Text, index=True),
    Column("former_access_expires", Double),
    _time("used"),
    Column("expires", Double, nullable=False, index=True),
)

# Sessions of the web page that were signed out, until their cookies would have expired.
ended_sessions = Table("ended_sessions", metadata, _key("id"), _time("until"))
