"""`Connectors`: add, list, run and remove a store's connectors."""

from __future__ import annotations

import builtins
import os
import re
import warnings
from collections.abc import Callable, Mapping

from keepfs import Memory
from keepfs.errors import ConflictError, InvalidInputError, KeepfsWarning, NotFoundError, RefusedError, checking
from keepfs.gate.secrets import find_secrets, redacted
from keepfs.model import limits, names
from keepfs.model.fields import line
from keepfs.model.offers import Report
from keepfs.sources.connectors import definitions, run
from keepfs.sources.connectors.definitions import IMPORT, Definition, start, target_option
from keepfs.sources.connectors.git import check_usable
from keepfs.sources.documents import is_ignored_by_git
from keepfs.sources.followed import Followed, is_followed
from keepfs.sources.intake import is_person
from keepfs.sources.units import ImportContext, Unit
from keepfs.store import git
from keepfs.system import files

_GIT_IGNORE = ".keepfs/.gitignore"
_RESERVED = ("name", "type", "namespace")


class Listed(Definition):
    """A definition, with its state on this machine."""

    approved: bool
    """Whether this user has approved it, as it stands, on this machine."""
    last_run: str | None
    interrupted: bool
    followed: bool = False
    """Whether it is inside the project, and so stays current with no run and no approval."""


class Connectors:
    def __init__(self, memory: Memory, *, on_warning: Callable[[str], None] | None = None) -> None:
        self._memory = memory
        self._root = str(memory.root)
        self._warn = on_warning or (lambda message: warnings.warn(message, KeepfsWarning, stacklevel=2))

    def add(
        self,
        type: str,
        target: str | None = None,
        *,
        name: str | None = None,
        namespace: str | None = None,
        options: Mapping[str, str] | None = None,
    ) -> Listed:
        """Define a connector, and approve it on this machine. Nothing is fetched until it is run."""
        self._check_is_person("add")
        type = type.lower()
        given = {}
        for key, value in (options or {}).items():
            subject = f"The option {limits.echo(key)}"
            try:
                given[key] = line(subject, value)
            except InvalidInputError as error:
                raise error.about(key, called=subject) from None
        if target is not None:
            given = {target_option(type): line("The target", target), **given}
        _check_options(given)
        if type == "folder" and "path" in given:
            given["path"] = self._folder(given["path"])
        start(type, given)
        with checking("name"):
            name = definitions.check_name(_name_for(type, given) if name is None else name)
        place = line("namespace", f"shared/{name}" if namespace is None else namespace)
        definition = Definition(name=name, type=type, namespace=place, options=given)
        if type == "git":
            check_usable(self._root, is_followed=is_followed(self._root, definition))
        self._memory.import_((), namespace=place)  # fails if nothing could be stored there
        if definitions.load(self._root).get(name, definition) != definition or name == "format":
            raise ConflictError(f"The name {name} is taken. Give another with --name, or remove that connector first.")
        if namespace is None and not self._is_of_the_repository(definition):
            self._keep_out_of_git(definition)
        definitions.save(self._root, name, definition)
        definitions.approve(self._root, definition)
        return self._listed(definition)

    def follow(self, path: str, format: str, *, dry_run: bool = False) -> Report:
        """Follow a file or folder, given by its path from the project's root. This is what `import` does with one."""
        known = definitions.load(self._root)
        options = {"path": path, "format": format}
        same = (each for each in known.values() if each.type == IMPORT and options.items() <= each.options.items())
        definition = next(same, None)
        options |= {} if is_person(self._memory) else {"channel": "agent"}
        if definition:
            return Followed(self._memory.deriver(dry_run=dry_run)).run(definition, full=True)
        _check_options(options)
        self._memory.importer(namespace=names.SHARED)  # fails if nothing could be stored there
        stem = _name_for("folder", options) if path != os.curdir else format
        name = next(
            n for n in (stem, *(f"{stem}-{n}" for n in range(2, len(known) + 4))) if n not in {*known, "format"}
        )
        definition = Definition(name=name, type=IMPORT, namespace=names.SHARED, options=options)
        if not dry_run:
            definitions.save(self._root, name, definition)
        followed = Followed(self._memory.deriver(dry_run=dry_run), also=[definition] * dry_run)
        return followed.run(definition, full=True)

    def list(self) -> builtins.list[Listed]:
        return [self._listed(definition) for definition in definitions.load(self._root).values()]

    def run(self, name: str, *, full: bool = False, dry_run: bool = False, approve: bool = False) -> Report:
        """Fetch what has changed, or with `full` everything. If the source fails, the report's `error` says how."""
        definition = self._named(name)
        if is_followed(self._root, definition):
            deriver = self._memory.deriver(dry_run=dry_run)
            has_copies = definition.type == "folder" and deriver.synced_keys(f"connector/{name}")
            if not (has_copies and (approve or definitions.is_approved(self._root, definition))):
                return Followed(deriver).run(definition, full=full)
        if approve:
            self._check_is_person("approve")
            definitions.approve(self._root, definition)
        if not definitions.is_approved(self._root, definition):
            raise RefusedError(
                f"Refused: the connector {name} is not approved on this machine, or has changed since. It is: "
                f"{redacted(str(definition))}. If you trust it with that, run `keepfs connector run {name} --approve`.",
                "policy",
            )
        return run.Pass(self._memory, definition, self._warn, full=full, dry_run=dry_run).run()

    def remove(self, name: str, *, retire: bool = False) -> Report:
        """Remove a connector. Its stored memories stay, unless `retire` is set. Its derived ones go.

        A connector that is added later under the same name takes them over.
        """
        self._check_is_person("remove")
        definition = self._named(name)
        report = Report()
        was_followed = is_followed(self._root, definition)
        if retire:
            intake = run.intake_of(self._memory, definition, dry_run=False)
            report = intake.run([((key, None), Unit(key=key, parts=())) for _, key in intake.ledger.latest])
        definitions.save(self._root, name, None)
        definitions.withdraw(self._root, name)
        run.drop_state(self._root, name)
        if was_followed:
            gone = Followed(self._memory.deriver()).run(definition, full=True).retired
            report = report.replace(retired=report.retired + gone)
        return report.replace(source=name)

    def _named(self, name: str) -> Definition:
        known = definitions.load(self._root)
        if name not in known:
            fix = f"There are: {', '.join(known)}" if known else "Add one with `keepfs connector add`"
            raise NotFoundError(f"There is no connector {limits.echo(name)}. {fix}.")
        return known[name]

    def _listed(self, definition: Definition) -> Listed:
        state = run.state_of(self._root, definition)
        followed = is_followed(self._root, definition)
        return Listed(
            **definition.__dict__,
            followed=followed,
            approved=followed or definitions.is_approved(self._root, definition),
            last_run=state.get("last_run"),
            interrupted=bool(state.get("is_interrupted")),
        )

    def _folder(self, path: str) -> str:
        """The folder's path from the project's root or the home folder, so that every clone can find it."""
        path = os.path.realpath(os.path.expanduser(path))
        if not os.path.isdir(path):
            raise InvalidInputError(f"{path} is not a folder. Check the path.")
        return ImportContext(root=self._root, namespace=None, agent=self._memory.agent).label(path)

    def _is_of_the_repository(self, definition: Definition) -> bool:
        """Whether all who can read this repository can read the source too: it is a folder or an origin of it."""
        if definition.type == "github":
            repo = "/".join(definition.options["repo"].lower().rstrip("/").removesuffix(".git").split("/")[-2:])
            return any(
                re.search(rf"[/:]{re.escape(repo)}(?:\.git)?/?$", url.lower()) for url in git.remotes(self._root)
            )
        if definition.type != "folder":
            return definition.type == "git"
        path = os.path.realpath(os.path.join(self._root, os.path.expanduser(definition.options["path"])))
        top = git.top_of(self._root) or self._root
        return path == top or (path.startswith(top + os.sep) and not is_ignored_by_git(path))

    def _keep_out_of_git(self, definition: Definition) -> None:
        path, rule = os.path.join(self._root, _GIT_IGNORE), f"/memory/{definition.namespace}/"
        with files.explained("write", _GIT_IGNORE):
            was = files.decode(files.read_bytes(path, limits.FILE_BYTES)) if os.path.lexists(path) else ""
            if rule not in was.splitlines():
                files.replace_file(path, f"{was.rstrip()}\n{rule}\n".lstrip().encode())
        self._warn(
            f"What {definition.name} fetches is kept out of git, since not all who read this repository may be "
            f"allowed to see it. To commit it, delete the line {rule} from {_GIT_IGNORE}."
        )

    def _check_is_person(self, verb: str) -> None:
        if not is_person(self._memory):
            raise RefusedError(f"Refused: only a person may {verb} a connector. Run it with no agent named.", "policy")


def _check_options(options: Mapping[str, str]) -> None:
    """Refuse an option that has a bad name, or that would put a secret into the committed file."""
    for key, value in options.items():
        is_variable = key.endswith("_env")
        if not key.isidentifier() or key in _RESERVED:
            raise InvalidInputError(f"{limits.echo(key)} cannot name an option. See `keepfs connector --help`.")
        if (
            (is_variable and not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,99}", value))
            or (not is_variable and re.search(r"(?:token|secret|password|api_?key)$", key))
            or find_secrets(value)
        ):
            raise RefusedError(
                f"Refused: the option {key} would put a secret into {definitions.FILE}. Keep a token in an "
                "environment variable, and give that variable's name, such as --token-env MY_TOKEN."
            )


def _name_for(kind: str, options: Mapping[str, str]) -> str:
    """A connector's default name: that of its folder or repository, or else its type."""
    target = options.get({"folder": "path", "github": "repo"}.get(kind, ""), "")
    last = re.sub(r"[^a-z0-9]+", "-", target.lower().rstrip("/").removesuffix(".git").rpartition("/")[2])
    name = last.strip("-")[:50] or re.sub(r"[^a-z0-9]+", "-", kind.lower())
    if kind == "github":
        return f"github-{name}"
    return name if names.is_portable(name) else kind
