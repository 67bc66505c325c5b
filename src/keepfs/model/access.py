"""What one agent may read and write. Rules name folders: each covers a namespace and all that is inside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from keepfs.errors import RefusedError
from keepfs.model import names
from keepfs.model.record import RESTRICTED, Event
from keepfs.model.value import Value

POLICY = "policy.toml"


class Rule(Value):
    pattern: str
    """A folder, in which `*` stands for any characters, slashes included."""
    origin: str

    @property
    def globs(self) -> list[str]:
        """The patterns to match against a namespace plus a slash. SQLite's GLOB and `fnmatch` read them alike.

        A rule about `shared` also holds for the same topic among local and personal memories.
        """
        glob = self.pattern.replace("[", "[[]") + "/*"
        tops = names.OWN_TOPS if names.is_within(self.pattern, names.SHARED) else ()
        return [glob, *(top + glob.removeprefix(names.SHARED) for top in tops)]

    def covers(self, namespace: str) -> bool:
        if self.pattern == "*":
            return True
        from fnmatch import fnmatchcase

        return any(fnmatchcase(f"{namespace}/", glob) for glob in self.globs)


class Permission(Value):
    allowed: bool
    reason: str


EVERYTHING = (Rule(pattern="*", origin="the default"),)
_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def ascii_lower(text: str) -> str:
    """Lower-case ASCII letters only, as SQLite does. A denial ignores case, since some file systems do."""
    return text.translate(_LOWER)


class Access(Value):
    agent: str
    read: tuple[Rule, ...] = EVERYTHING
    write: tuple[Rule, ...] = EVERYTHING
    deny: tuple[Rule, ...] = ()
    read_only: str | None = None
    """The table or role of the policy that makes this agent read-only, if one does."""
    has_personal: bool = False
    """Whether the person's own store is read beside the project's."""
    max_memories: int | None = None
    max_bytes: int | None = None
    reads_restricted: bool = False
    """Whether it also reads the memories that are restricted to others. Only a server's operator does."""
    user: str | None = None
    """For `Memory.for_user`: that user's namespace. Only it may be written, and only it and `shared` may be read."""

    def __hash__(self) -> int:
        return hash((self.agent, self.user))  # a server's one agent has many users

    @property
    def own(self) -> tuple[str, str, str]:
        """The namespaces that it may always read: its private folder, its inbox, and broadcasts."""
        return names.private_namespace(self.agent), names.inbox_namespace(self.agent), names.BROADCASTS

    def to_read(self, namespace: str) -> Permission:
        if self.user and not (names.is_within(namespace, self.user) or names.is_within(namespace, names.SHARED)):
            return Permission(allowed=False, reason=f"this handle is for {self.user}")
        if names.is_personal(namespace) and not self.has_personal:
            return Permission(allowed=False, reason="personal memories were not asked for")
        if names.is_for_one_agent(namespace):
            is_own = any(names.is_within(namespace, own) for own in self.own)
            return Permission(allowed=is_own, reason="it is this agent's own" if is_own else "it is another agent's")
        return self._denial(namespace) or _granted("read", self.read, namespace)

    def to_write(self, namespace: str) -> Permission:
        if self.user and not names.is_within(namespace, self.user):
            return Permission(allowed=False, reason=f"this handle is for {self.user}")
        if self.read_only:
            return Permission(allowed=False, reason=f"{self.read_only} is read-only")
        if names.is_private(namespace) or (names.is_personal(namespace) and not self.has_personal):
            return self.to_read(namespace)
        if names.is_for_one_agent(namespace):
            return self._denial(namespace) or Permission(allowed=True, reason="any agent may send a message")
        return self._denial(namespace) or _granted("write", self.write, namespace)

    def may_read(self, namespace: str) -> bool:
        return self.to_read(namespace).allowed

    def may_write(self, namespace: str) -> bool:
        return self.to_write(namespace).allowed

    def check_write(self, namespace: str) -> None:
        if self.user and not names.is_within(namespace, self.user):
            raise self.beyond_user(f"write to {namespace}")
        if names.is_personal(namespace) and not self.has_personal:
            raise RefusedError(
                "Refused: personal memories are out of reach here. Use `keepfs remember --personal` on your own "
                "machine, or `Memory.open(personal=True)`.",
                "policy",
            )
        if not (permission := self.to_write(namespace)).allowed:
            is_ruled = self.read_only or not names.is_private(namespace)
            fix = f"Write elsewhere, or change .keepfs/{POLICY}" if is_ruled else "Use `private`, your own, or `shared`"
            raise RefusedError(
                f"Refused: {self.agent} may not write to {namespace}, as {permission.reason}. {fix}.", "policy"
            )

    def beyond_user(self, action: str) -> RefusedError:
        """The error for something that a handle for one user cannot do."""
        fix = "Use the Memory that it was made from"
        return RefusedError(f"Refused: this handle is for {self.user}, and cannot {action}. {fix}.", "policy")

    def _denial(self, namespace: str) -> Permission | None:
        rule = next((rule for rule in self.deny if rule.covers(ascii_lower(namespace))), None)
        return Permission(allowed=False, reason=f'{rule.origin} denies "{rule.pattern}"') if rule else None


def _granted(verb: str, rules: tuple[Rule, ...], namespace: str) -> Permission:
    if rule := next((rule for rule in rules if rule.covers(namespace)), None):
        return Permission(allowed=True, reason=f'{rule.origin} lets it {verb} "{rule.pattern}"')
    granted = ", ".join(f'"{rule.pattern}"' for rule in rules[:10]) or "its private folder"
    return Permission(allowed=False, reason=f"the policy lets it {verb} only {granted}")


def readers_of(events: Iterable[Event]) -> dict[str, tuple[str, ...]]:
    """The readers of each restricted memory, by its id. A memory's latest restriction is the one that holds."""
    in_order = sorted((event for event in events if event.action == RESTRICTED), key=lambda event: event.at)
    latest = {event.memory: event.names for event in in_order}
    return {memory_id: readers for memory_id, readers in latest.items() if readers}


def hidden_from(agent: str, readers: Mapping[str, tuple[str, ...]]) -> list[str]:
    return [memory_id for memory_id, named in readers.items() if agent not in named]
