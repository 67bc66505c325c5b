"""The Python interface that docs/sdk.md shows: each exported name, and every class that its signatures lead to.

It is read from the source, since what `inspect` and `typing` print differs between versions of Python.
"""

import ast
import inspect
import re
from functools import cache
from importlib import import_module
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

MODULES = (
    "keepfs",
    "keepfs.disk",
    "keepfs.sources",
    "keepfs.providers",
    "keepfs.frameworks.anthropic",
    "keepfs.frameworks.langgraph",
    "keepfs.frameworks.openai_agents",
)
NOT_PUBLIC = {
    "Memory.__init__",
    "RemoteMemory.__init__",
    "Memory.deriver",
    "Memory.importer",
    "Connectors.follow",
    "Run.earlier",
    "Run.watch",
    "Watch",
    "Memory.hooks",
    "Memory.extraction",
    "Memory.notice",
    "Memory.exclusively",
    "Review.approve_in_person",
    "KeepfsError.about",
    "KeepfsError.argument",
    "KeepfsError.naming",
    "Run.__init__",
    "ControlPlane.request",
    "Client.without_token",
    "Client.close",
    "Definition.digest",
    "Graph.first",
    "Receipt.key",
    "Receipt.run",
    "Receipt.trace",
    "Receipt.turns",
    "Value.replace",
}
"""Members of public classes that only keepfs itself uses. They are left out of the page, and so out of the promise."""
MIRRORS = ("AsyncMemory", "AsyncRemoteMemory")
"""The members of these are not listed, because they are those of their sync twins. test_surface.py checks that."""


class Function(NamedTuple):
    name: str
    positional: list[str]
    """The positional parameters, then the required keywords. As in `keywords`, each is `name` or `name=default`."""
    keywords: list[str]
    """The optional keywords."""
    returns: str
    is_classmethod: bool
    doc: str

    @property
    def parameters(self):
        """As they stand between the parentheses of a `def`."""
        has_star = any(parameter.startswith("*") for parameter in self.positional)
        if self.keywords and not has_star and not self.keywords[0].startswith("**"):
            return ", ".join([*self.positional, "*", *self.keywords])
        return ", ".join([*self.positional, *self.keywords])


class Field(NamedTuple):
    name: str
    type: str
    doc: str

    @property
    def values(self):
        """The strings that the field may hold, if its type is a Literal."""
        return re.findall(r"'([^']*)'", self.type.partition("Literal[")[2].partition("]")[0])


class Class(NamedTuple):
    name: str
    bases: list[str]
    """The public classes whose fields it inherits."""
    fields: list[Field]
    methods: list[Function]
    doc: str
    real: type


class Api:
    """`exports` has the names of each public module. `functions` and `classes` describe them, by qualified name."""

    def __init__(self):
        self.exports = {module: sorted(import_module(module).__all__) for module in MODULES}
        self.functions = {}
        self.classes = {}
        self._mentioned = []  # classes that a signature names, and that are still to be described
        for module, names in self.exports.items():
            for name in names:
                value = getattr(import_module(module), name)
                if inspect.isclass(value):
                    self._add_class(value, is_exported=True)
                else:
                    self.functions[f"{module}.{name}"] = self._function(_definition(value), value.__module__)
        while self._mentioned:
            self._add_class(self._mentioned.pop(0), is_exported=False)

    @property
    def parts(self):
        """The classes of `memory.notes`, `memory.sessions` and the like, by the name of the attribute."""
        fields = self.classes["Memory"].fields
        return {field.name: self.classes[field.type] for field in fields if field.type in self.classes}

    def _add_class(self, real, *, is_exported):
        if (name := _qualified_name(real)) in NOT_PUBLIC:
            return
        if name in self.classes:
            assert self.classes[name].real is real, f"Two public classes are called {name}. Rename one."
            return
        node, module = _definition(real), real.__module__
        if name in MIRRORS:
            self.classes[name] = Class(name, [], [], [], _doc(node), real)
            return

        # A class that is not exported is never made by a user, so its constructor is not public.
        special = ("__init__", "__enter__", "__iter__") if is_exported else ("__enter__", "__iter__")
        fields = list(self._declared_fields(node, module))
        methods = []
        for member in node.body:
            if not isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
                continue
            if member.name == "__init__":
                fields += self._assigned_fields(member, module)
            if f"{node.name}.{member.name}" in NOT_PUBLIC or (member.name[0] == "_" and member.name not in special):
                continue
            if "property" in map(ast.unparse, member.decorator_list):
                fields.append(Field(member.name, self._type(member.returns, module), _doc(member)))
            else:
                methods.append(self._function(member, module))
        fields = [field for field in fields if field.name[0] != "_" and f"{node.name}.{field.name}" not in NOT_PUBLIC]
        if module.startswith("keepfs.frameworks"):  # an adapter's members are its framework's to describe
            fields = []
            methods = [method for method in methods if method.name == "__init__"]
        bases = [self._type(base, module) for base in node.bases if _is_public_base(_resolved(module, base))]
        self.classes[name] = Class(name, bases, fields, methods, _doc(node), real)

    def _declared_fields(self, node, module):
        for statement, following in zip_longest(node.body, node.body[1:]):
            if isinstance(statement, ast.AnnAssign) and not statement.target.id.startswith("_"):
                yield Field(statement.target.id, self._type(statement.annotation, module), _text_of(following))

    def _assigned_fields(self, constructor, module):
        """The attributes that a constructor sets. A type is from an annotation, a call of a class, or a parameter."""
        parameters = {one.arg: one.annotation for one in (*constructor.args.args, *constructor.args.kwonlyargs)}
        for statement, following in zip_longest(constructor.body, constructor.body[1:]):
            for name in _attributes_set_by(statement):
                called = getattr(statement.value, "func", None)
                if isinstance(statement, ast.AnnAssign):
                    annotation = statement.annotation
                elif inspect.isclass(_resolved(module, called)):
                    annotation = called
                else:
                    annotation = parameters.get(name)
                yield Field(name, self._type(annotation, module) if annotation else "", _text_of(following))

    def _function(self, node, module):
        def shown(parameter, default=None, stars=""):
            annotation = self._type(parameter.annotation, module)
            if annotation.startswith("Unpack["):
                return "**" + annotation.removeprefix("Unpack[").removesuffix("]")
            return f"{parameter.arg}={_default(default, module)}" if default else stars + parameter.arg

        given = node.args
        named = [one for one in (*given.posonlyargs, *given.args) if one.arg not in ("self", "cls")]
        defaults = [None] * (len(named) - len(given.defaults)) + given.defaults
        positional = [shown(parameter, default) for parameter, default in zip(named, defaults, strict=True)]
        keywords = list(zip(given.kwonlyargs, given.kw_defaults, strict=True))
        required = [shown(parameter) for parameter, default in keywords if not default]
        optional = [shown(parameter, default) for parameter, default in keywords if default]
        if given.vararg:
            positional.append(shown(given.vararg, stars="*"))
        elif required:
            positional.append("*")
        if given.kwarg:
            optional.append(shown(given.kwarg, stars="**"))
        returns = self._type(node.returns, module)
        is_classmethod = "classmethod" in map(ast.unparse, node.decorator_list)
        return Function(
            node.name, positional + required, optional, "" if returns == "None" else returns, is_classmethod, _doc(node)
        )

    def _type(self, node, module):
        """An annotation as text. keepfs's type aliases are spelled out, and its classes are queued to be described."""
        match node:
            case ast.Constant(value=str(quoted)):
                return self._type(ast.parse(quoted, mode="eval").body, module)
            case ast.BinOp():
                return f"{self._type(node.left, module)} | {self._type(node.right, module)}"
            case ast.Subscript() if ast.unparse(node.value) != "Literal":
                return f"{self._type(node.value, module)}[{self._type(node.slice, module)}]"
            case ast.Tuple() | ast.List():
                items = ", ".join(self._type(item, module) for item in node.elts)
                return f"[{items}]" if isinstance(node, ast.List) else items
            case ast.Attribute():
                return node.attr
            case ast.Name():
                home, definition = _origin(module, node.id)
                if isinstance(definition, ast.Assign):
                    return self._type(definition.value, home)
                if isinstance(definition, ast.ClassDef):
                    real = getattr(import_module(home), definition.name)
                    self._mentioned.append(real)
                    return _qualified_name(real)
        return ast.unparse(node)


def _qualified_name(real):
    """A class's name, after that of its package if the package is public: `Snapshot` and `disk.Snapshot` differ."""
    package = real.__module__.split(".")[1]
    return f"{package}.{real.__name__}" if f"keepfs.{package}" in MODULES else real.__name__


@cache
def _tree(module):
    return ast.parse(Path(import_module(module).__file__).read_bytes())


def _definition(value):
    return _origin(value.__module__, value.__name__)[1]


@cache
def _origin(module, name):
    """The module of keepfs that defines a name, and the statement that does (None if keepfs does not define it)."""
    for statement in _tree(module).body:
        if name in (getattr(statement, "name", None), *map(ast.unparse, getattr(statement, "targets", ()))):
            return module, statement
    for statement in ast.walk(_tree(module)):
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("keepfs"):
            for alias in statement.names:
                if name == (alias.asname or alias.name):
                    return _origin(statement.module, alias.name)
    return module, None


def _resolved(module, node):
    """What a plain name means in a module. None for any other expression."""
    return vars(import_module(module)).get(getattr(node, "id", None))


def _is_public_base(base):
    if not getattr(base, "__module__", "").startswith("keepfs"):
        return False
    return any(not name.startswith("_") for name in dir(base))


def _attributes_set_by(statement):
    """The public attributes that an assignment sets."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    target = statement.target if isinstance(statement, ast.AnnAssign) else statement.targets[0]
    targets = target.elts if isinstance(target, ast.Tuple) else [target]
    return [one.attr for one in targets if isinstance(one, ast.Attribute) and not one.attr.startswith("_")]


def _default(node, module):
    """A default as text, or `...` if it is no plain value."""
    if isinstance(node, ast.Constant | ast.Tuple):
        return ast.unparse(node)
    value = _resolved(module, node)
    return repr(value) if isinstance(value, int | float | str) else "..."


def _doc(node):
    return ast.get_docstring(node) or ""


def _text_of(statement):
    """The text of a statement that is only a string, such as a field's docstring. Empty for any other."""
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return inspect.cleandoc(statement.value.value) if is_text else ""
