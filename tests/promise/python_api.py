"""The public Python interface: each exported name, and every class that its signatures lead to.

It is read from the source, since what `inspect` and `typing` print differs between versions of Python.
"""

import ast
import inspect
from functools import cache
from importlib import import_module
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
    "Run.__init__",
    "ControlPlane.request",
    "Client.without_token",
    "Client.close",
    "Definition.digest",
    "Graph.first",
}
"""These are on exported classes, but only keepfs uses them."""
MIRROR = "AsyncMemory"
"""Its members are those of `Memory`, which a test of its own holds."""
_PROTOCOLS = ("__init__", "__enter__", "__aenter__", "__iter__")


class Function(NamedTuple):
    name: str
    positional: list[str]
    """With the keywords that are required, and so all that a caller may not be asked for anew."""
    keywords: list[str]
    returns: str
    prefix: str
    doc: str

    def signature(self, *, with_keywords=True):
        keywords = self.keywords if with_keywords else []
        has_star = any(one.startswith("*") for one in self.positional)
        star = ["*"] if keywords and not has_star and not keywords[0].startswith("**") else []
        return f"{self.name}({', '.join([*self.positional, *star, *keywords])}){self.returns and ' -> '}{self.returns}"


class Field(NamedTuple):
    name: str
    type: str
    doc: str


class Class(NamedTuple):
    name: str
    bases: list[str]
    fields: list[Field]
    methods: list[Function]
    doc: str
    real: type


class Api:
    def __init__(self):
        self.exports = {module: sorted(import_module(module).__all__) for module in MODULES}
        self.functions, self.classes, self._waiting = {}, {}, []
        exported = [
            (module, getattr(import_module(module), name)) for module in MODULES for name in self.exports[module]
        ]
        for module, value in exported:
            if inspect.isclass(value):
                self._add(value, is_exported=True)
            else:
                self.functions[f"{module}.{value.__name__}"] = self._function(_definition(value), value.__module__)
        while self._waiting:
            self._add(self._waiting.pop(0), is_exported=False)

    def _add(self, real, *, is_exported):
        if known := self.classes.get(name := name_of(real)):
            assert known.real is real, f"Two public classes are called {name}. Rename one."
            return
        node, module = _definition(real), real.__module__
        body = [] if real.__name__ == MIRROR else node.body
        fields, methods = list(self._fields(body, module)), []
        for member in (one for one in body if isinstance(one, ast.FunctionDef | ast.AsyncFunctionDef)):
            if member.name == "__init__":
                fields += self._attributes(member, module)
            is_offered = member.name in _PROTOCOLS and (is_exported or member.name != "__init__")
            if (is_offered or not member.name.startswith("_")) and f"{node.name}.{member.name}" not in NOT_PUBLIC:
                if "property" in map(ast.unparse, member.decorator_list):
                    fields.append(Field(member.name, self._type(member.returns, module), _doc(member)))
                else:
                    methods.append(self._function(member, module))
        bases = [self._type(base, module) for base in node.bases if body and _offers_something(_resolved(module, base))]
        self.classes[name] = Class(name, bases, fields, methods, _doc(node), real)

    def _fields(self, body, module):
        for member, following in zip(body, [*body[1:], None], strict=False):
            if isinstance(member, ast.AnnAssign) and not member.target.id.startswith("_"):
                yield Field(member.target.id, self._type(member.annotation, module), _text_of(following))
            elif isinstance(member, ast.Assign) and isinstance(member.value, ast.Constant):
                field = Field(member.targets[0].id, f"Literal[{member.value.value!r}]", _text_of(following))
                yield from [field] * (not field.name.startswith("_"))

    def _attributes(self, constructor, module):
        given = {one.arg: one.annotation for one in (*constructor.args.args, *constructor.args.kwonlyargs)}
        for line, following in zip(constructor.body, [*constructor.body[1:], None], strict=True):
            targets = getattr(line, "targets", None) or [getattr(line, "target", None)]
            for target in getattr(targets[0], "elts", targets):
                if isinstance(target, ast.Attribute) and not target.attr.startswith("_"):
                    made = getattr(line.value, "func", None)
                    annotation = made if inspect.isclass(_resolved(module, made)) else given.get(target.attr)
                    annotation = getattr(line, "annotation", annotation)
                    yield Field(target.attr, self._type(annotation, module) if annotation else "", _text_of(following))

    def _function(self, node, module):
        def shown(argument, default=None, stars=""):
            text = f"{stars}{argument.arg}: {self._type(argument.annotation, module)}"
            return f"{text} = {_default(default, module)}" if default else text

        given, decorators = node.args, [ast.unparse(one) for one in node.decorator_list]
        named = [*given.posonlyargs, *given.args]
        defaults = zip(named, [None] * (len(named) - len(given.defaults)) + given.defaults, strict=True)
        positional = [shown(*pair) for pair in defaults if pair[0].arg not in ("self", "cls")]
        keywords = list(zip(given.kwonlyargs, given.kw_defaults, strict=True))
        required = [shown(argument) for argument, default in keywords if not default]
        positional += [shown(given.vararg, stars="*")] if given.vararg else ["*"] * bool(required)
        optional = [shown(*pair) for pair in keywords if pair[1]]
        optional += [shown(given.kwarg, stars="**")] if given.kwarg else []
        prefix = "async " * isinstance(node, ast.AsyncFunctionDef) + "classmethod " * ("classmethod" in decorators)
        returns = "" if node.name == "__init__" else self._type(node.returns, module)
        return Function(node.name, positional + required, optional, returns, prefix, _doc(node))

    def _type(self, node, module):
        """With keepfs's aliases spelled out, since their names are not public. Its classes are queued."""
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
                    self._waiting.append(getattr(import_module(home), definition.name))
                    return name_of(self._waiting[-1])
        return ast.unparse(node)


def name_of(real):
    """With its package if that is a public one, since a disk has snapshots too."""
    package = real.__module__.split(".")[1]
    return f"{package}." * (f"keepfs.{package}" in MODULES) + real.__name__


@cache
def _tree(module):
    return ast.parse(Path(import_module(module).__file__).read_bytes())


def _definition(value):
    return _origin(value.__module__, value.__name__)[1]


@cache
def _origin(module, name):
    """The module of keepfs that defines a name, and the statement that does."""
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
    return vars(import_module(module)).get(getattr(node, "id", None))


def _offers_something(base):
    is_ours = getattr(base, "__module__", "").startswith("keepfs")
    return not is_ours or issubclass(base, BaseException) or any(not name.startswith("_") for name in dir(base))


def _default(node, module):
    if isinstance(node, ast.Constant | ast.Tuple):
        return ast.unparse(node)
    return repr(value) if isinstance(value := _resolved(module, node), int | float | str) else "..."


def _doc(node):
    return ast.get_docstring(node) or ""


def _text_of(statement):
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return inspect.cleandoc(statement.value.value) if is_text else ""
