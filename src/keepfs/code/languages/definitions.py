"""The rules from which the table of languages says what a type of node defines, and where to look further."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from keepfs.code.languages.nodes import (
    Part,
    Path,
    Selector,
    children,
    named_children,
    names,
    raw,
    select,
    symbol_path,
    text,
    unwrap,
    without,
)
from keepfs.model.value import Value

if TYPE_CHECKING:
    from tree_sitter import Node


class Definition(Value):
    path: Path
    parts: Sequence[Part]


class Scope(Value):
    """Nodes to search for definitions."""

    path: Path
    nodes: Sequence[Node]
    prefix: Sequence[Part] = ()
    """Code that belongs to each definition but stands outside its node: `export`, decorators, a shared type."""
    local: bool = False
    """Whether this is inside a function, where variables are not symbols."""


Found: TypeAlias = Iterable[Definition | Scope]
Rule: TypeAlias = "Callable[[Node, Scope], Found]"
Namer: TypeAlias = "Callable[[Node, Scope], Iterable[Path]]"
"""Gives the full path of each name that a node defines."""

_TARGET_LISTS = names("pattern_list tuple_pattern list_pattern list_splat_pattern")
_RECEIVER_TYPE = re.compile(r"(\w+)\s*(?:\[[^\[]*)?$")
_FUNCTIONS = names(
    "function_declaration generator_function_declaration method_definition function_expression arrow_function"
)
_DECLARED_NAMES = names(
    "identifier field_identifier type_identifier primitive_type qualified_identifier destructor_name operator_name"
    " template_function operator_cast"
)


def defines(name: str | Namer = "name", inside: Selector = "", *, local: bool = False, then: str = "") -> Rule:
    """The node defines names, under which more may be `inside`. `local` says that those are in a function.

    `then` is a type of node that belongs to the definition if it follows it, as the text of a heredoc does.
    """

    def rule(node: Node, scope: Scope) -> Found:
        after = [follower] if then and (follower := node.next_sibling) and follower.type == then else []
        for path in _named(name, node, scope):
            if path:
                yield Definition(path=path, parts=[*scope.prefix, node, *after])
            yield Scope(path=path, nodes=select(node, inside), local=local)

    return rule


def opens(name: str | Namer, inside: Selector) -> Rule:
    """The node adds members to a name that is defined elsewhere, as an `impl` or a namespace does."""
    return lambda node, scope: [
        Scope(path=path, nodes=select(node, inside)) for path in _named(name, node, scope) or [scope.path]
    ]


def groups(members: Selector, shared: str | None = None) -> Rule:
    """The node holds definitions, and its `shared` children, by default all the others, belong to each of them."""

    def rule(node: Node, scope: Scope) -> Found:
        inner = select(node, members)
        ids = {member.id for member in inner}
        others = [child for child in without(children(node), ",", ";") if child.id not in ids]
        yield scope.replace(nodes=inner, prefix=[*scope.prefix, *(others if shared is None else select(node, shared))])

    return rule


def searches(inside: Selector = "*") -> Rule:
    """The node defines nothing, and may hold definitions."""
    return lambda node, scope: [scope.replace(nodes=select(node, inside), prefix=())]


def skips(node: Node, scope: Scope) -> Found:
    return ()


def each_of(*rules: Rule) -> Rule:
    return lambda node, scope: [found for rule in rules for found in rule(node, scope)]


def outside_functions(rule: Rule) -> Rule:
    return lambda node, scope: () if scope.local else rule(node, scope)


def only_with(selector: str, rule: Rule, otherwise: Rule = skips) -> Rule:
    return lambda node, scope: (rule if select(node, selector) else otherwise)(node, scope)


def called(functions: str, function: str, rule: Rule, otherwise: Rule = skips) -> Rule:
    """The rule holds for a call of one of these functions, whose name is at the selector `function`."""
    wanted = names(functions)
    return lambda node, scope: (rule if wanted & set(map(text, select(node, function))) else otherwise)(node, scope)


def _named(name: str | Namer, node: Node, scope: Scope) -> list[Path]:
    if isinstance(name, str):
        return [(*scope.path, *_own_path(each)) for each in select(node, name)]
    return list(name(node, scope))


def _own_path(name: Node) -> Path:
    return symbol_path(text(name).strip("\"'`")) or ("",)


# Ways to read a name that a selector alone cannot give.


def fixed(name: str) -> Namer:
    return lambda node, scope: [(*scope.path, name)]


def first(selector: str) -> Namer:
    return lambda node, scope: _named(selector, node, scope)[:1]


def extension(selector: str) -> Namer:
    """A name after the type that it extends, if there is one: `Buffer.read` in `fun Buffer.read(): Int`."""

    def paths(node: Node, scope: Scope) -> Iterable[Path]:
        for name in select(node, selector)[:1]:
            types = select(node, ":user_type/:identifier :nullable_type/:user_type/:identifier")
            owner = [text(each) for each in types if each.end_byte < name.start_byte]
            yield (*scope.path, *owner, *_own_path(name))

    return paths


def without_arguments(node: Node, scope: Scope) -> Iterable[Path]:
    return [(*scope.path, *symbol_path(text(name).partition("<")[0])) for name in select(node, "name")[:1]]


def not_local_variables(node: Node, scope: Scope) -> Iterable[Path]:
    targets = select(node, "left left/*")
    return [(*scope.path, text(n)) for n in targets if n.type.endswith(("constant", "_variable")) and not n.children]


def key_and_its_tables(node: Node, scope: Scope) -> Iterable[Path]:
    """`tool`, `tool.ruff` and `tool.ruff.lint` for the last of these."""
    path = whole_key(node, scope)[0]
    return [path[:length] for length in range(len(scope.path) + 1, len(path) + 1)]


def whole_key(node: Node, scope: Scope) -> list[Path]:
    return [(*scope.path, *symbol_path(re.sub("[\"']", "", text(node.named_child(0)))))]


def declared(node: Node, scope: Scope) -> Iterable[Path]:
    """The names inside declarators: `f` in `int *(*f)(void)`, and `List.get` in `T &List<T>::get()`."""
    for declarator in select(node, "declarator"):
        name: Node | None = declarator
        while name and name.type not in _DECLARED_NAMES:
            inner = without(named_children(name), "ms_call_modifier")
            name = name.child_by_field_name("declarator") or (inner[0] if inner else None)
        if name:
            spelled = text(name)[:500]
            while (shorter := re.sub(r"(?<!operator)<[^<>]*>", "", spelled)) != spelled:
                spelled = shorter
            yield (*scope.path, *symbol_path(spelled.partition("(")[0]))


def implemented_type(node: Node, scope: Scope) -> Iterable[Path]:
    owner = text(unwrap(node, "type", "name"))
    return [(*scope.path, owner)] if owner.isidentifier() else []


def with_receiver(node: Node, scope: Scope) -> Iterable[Path]:
    """`Stack.Push` for `func (s *Stack[T]) Push()`."""
    receivers = named_children(node.child_by_field_name("receiver"))
    owner = _RECEIVER_TYPE.findall(text(receivers[0])[-500:]) if receivers else []
    return [(*owner, *map(text, select(node, "name")))]


def assigned(node: Node, scope: Scope) -> Iterable[Path]:
    """The variables of a module or a class, with those that `__init__` sets on `self`."""
    for target in _targets(node):
        if not scope.local and (name := text(target).partition("[")[0]).isidentifier():
            yield (*scope.path, name)
        elif scope.path[-1:] == ("__init__",) and text(target).rpartition(".")[0] == "self":
            yield (*scope.path[:-1], text(target)[len("self.") :])


def _targets(assignment: Node) -> list[Node]:
    """Everything that is assigned to, as a, b and c are in `a = b, c = ...`."""
    pending: list[Node] = []
    link: Node | None = assignment
    while link and (link is assignment or link.type == "assignment"):
        pending += link.children_by_field_name("left")
        link = link.child_by_field_name("right")
    for target in pending:  # the list grows as nested tuples are opened
        if target.type in _TARGET_LISTS:
            pending += named_children(target)
    return [target for target in pending if target.type not in _TARGET_LISTS]


def bound(node: Node, scope: Scope) -> Iterable[Path]:
    """The names of a declaration, a property or an assignment. In a function, only those of other functions."""
    name = _bound_name(node)
    is_variable = node.type in ("variable_declarator", "assignment_expression", "pair")
    is_function = any(child.type in _FUNCTIONS for child in select(node, "body value right"))
    if not name or (scope.local and is_variable and not is_function):
        return []
    return [(*scope.path, *path) for path in _paths(name)]


def bound_value(node: Node) -> Sequence[Node]:
    """What a name is bound to. The names in a pattern such as `{a, b}` get only a part of it."""
    name = _bound_name(node)
    return [] if name and name.type.endswith("_pattern") else select(node, "body value right")


def _bound_name(node: Node) -> Node | None:
    return next(filter(None, map(node.child_by_field_name, ("name", "property", "key", "left"))), None)


def _paths(name: Node) -> list[Path]:
    """The names that a definition gives: one for `a.b`, and several for a pattern such as `{a, b}`."""
    if name.type.endswith("_pattern"):
        bound = [name]
        for part in bound:  # the list grows as nested patterns are opened
            target = part.child_by_field_name("value") or part.child_by_field_name("left")
            bound += [target] if target else named_children(part)
        return [(text(part),) for part in bound if not part.children]
    steps = text(name).strip("'\"").split(".")
    if len(steps) > 1:
        steps = [step for step in steps if step not in ("module", "exports", "prototype", "this")]
    return [tuple(steps)] if all(step.replace("$", "_").lstrip("#").isidentifier() for step in steps) else []


# Selectors and rules for shapes that the ones above do not cover.


def undecorated(node: Node) -> Sequence[Node]:
    return without(named_children(node), "decorator")


def last_child(node: Node) -> Sequence[Node]:
    return named_children(node)[-1:]


def nameless_type(node: Node) -> Sequence[Node]:
    """The struct in `typedef struct {...} point`, whose members go by the declared name."""
    return [each for each in select(node, "type") if not select(each, "name")]


def bare_members(node: Node, scope: Scope) -> Found:
    """The members of an enum that are only a name."""
    return [Definition(path=(*scope.path, text(n)), parts=[n]) for n in children(node) if "identifier" in n.type]


def nameless_function(node: Node, scope: Scope) -> Found:
    """At the top of a file such a function is a module's wrapper, and its variables are symbols."""
    yield Scope(path=scope.path, nodes=select(node, "body"), local=bool(scope.path))


def counted_constants(declaration: Node, scope: Scope) -> Found:
    """The definitions in a `const` group.

    A constant without a value repeats the last one, and `iota` is its position in the group. Both go into its hash.
    """
    value: list[Node] = []
    for position, constant in enumerate(named_children(declaration)):
        if constant.child_by_field_name("value"):
            value = [*constant.children_by_field_name("type"), *constant.children_by_field_name("value")]
        counted = [b"%d" % position] if any(map(_uses_iota, value)) else []
        for index, name in enumerate(map(text, select(constant, "name"))):
            yield Definition(path=(name,), parts=[b"const", name.encode(), b"%d" % index, *value, *counted])


def _uses_iota(node: Node) -> bool:
    return re.search(rb"\biota\b", raw(node)) is not None
