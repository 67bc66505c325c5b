"""Place a small graph on a canvas. The same graph always gives the same picture."""

from __future__ import annotations

import cmath
import math
import unicodedata
from dataclasses import dataclass
from itertools import combinations, product

from keepfs.claims.graph import RELATED
from keepfs.model.reports import Entity, Graph, Link

_LABEL_CHARS = 24
_CHAR_WIDTH = 7.2
_LABEL_HEIGHT = 22
_GAP = 12
_ROOM_PER_NODE = 11_000
_GOLDEN_ANGLE = 2.39996
_ROUNDS = 60


@dataclass
class Node:
    entity: Entity
    label: str
    is_linked: bool
    radius: float
    x: float
    y: float

    @property
    def half_width(self) -> float:
        columns = sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in self.label)
        return max(self.radius, columns * _CHAR_WIDTH / 2)

    def covers(self, x: float, y: float, text: str) -> bool:
        """Whether a text that is centred on (x, y) would overlap this node or its label."""
        is_beside = abs(x - self.x) > self.half_width + len(text) * _CHAR_WIDTH / 2.4
        return not is_beside and -self.radius - 6 < y - self.y < self.radius + _LABEL_HEIGHT + 2


@dataclass(frozen=True)
class Edge:
    link: Link
    source: int
    target: int
    start: tuple[float, float]
    end: tuple[float, float]
    label_at: tuple[int, int] | None
    """Where its label goes, or None if there is no room for one."""


@dataclass(frozen=True)
class Drawing:
    nodes: list[Node]
    edges: list[Edge]
    width: int
    height: int


def draw(graph: Graph, width: int) -> Drawing:
    most = max((len(entity.memories) for entity in graph.entities), default=1)
    linked = {name for link in graph.links for name in (link.source, link.target)}
    nodes = [
        Node(
            entity,
            entity.name if len(entity.name) <= _LABEL_CHARS else f"{entity.name[: _LABEL_CHARS - 1]}…",
            is_linked=entity.name in linked,
            radius=5 + 13 * math.sqrt(len(entity.memories) / max(most, 4)),
            x=math.sqrt(at) * math.cos(at * _GOLDEN_ANGLE),
            y=math.sqrt(at) * math.sin(at * _GOLDEN_ANGLE),
        )
        for at, entity in enumerate(graph.entities)
    ]
    numbers = {entity.name: at for at, entity in enumerate(graph.entities)}
    pairs = [(numbers[link.source], numbers[link.target]) for link in graph.links]
    lengths = {pair: 1 if link.type == RELATED else 1.5 for link, pair in zip(graph.links, pairs, strict=True)}
    height = min(640, 260 + _ROOM_PER_NODE * len(nodes) // width)
    if nodes:
        _settle(nodes, _distances(len(nodes), lengths))
        _turn(nodes, upright=height > width)
        _fit(nodes, width, height)
        _separate(nodes, width, height)
    edges = [
        Edge(
            link,
            a,
            b,
            _rim(nodes[a], nodes[b]),
            _rim(nodes[b], nodes[a]),
            _label_place(link, nodes[a], nodes[b], nodes),
        )
        for link, (a, b) in zip(graph.links, pairs, strict=True)
    ]
    return Drawing(nodes, edges, width, height)


def _distances(count: int, lengths: dict[tuple[int, int], float]) -> list[list[float]]:
    """The shortest path between each two nodes. Unconnected ones count as fairly near, or they would crowd the rest."""
    apart = [[0 if a == b else 1 + count**0.5 / 2 for b in range(count)] for a in range(count)]
    for (a, b), length in lengths.items():
        apart[a][b] = apart[b][a] = length
    for via, a, b in product(range(count), repeat=3):
        apart[a][b] = min(apart[a][b], apart[a][via] + apart[via][b])
    return apart


def _settle(nodes: list[Node], apart: list[list[float]]) -> None:
    """Stress majorisation: move each node to where the others would have it, trusting near ones most."""
    for _, (node, distances) in product(range(_ROUNDS), zip(nodes, apart, strict=True)):
        x = y = total = 0.0
        for other, distance in zip(nodes, distances, strict=True):
            if distance:
                weight, stretch = distance**-2, distance / (math.hypot(node.x - other.x, node.y - other.y) or 1)
                x += weight * (other.x + (node.x - other.x) * stretch)
                y += weight * (other.y + (node.y - other.y) * stretch)
                total += weight
        if total:
            node.x, node.y = x / total, y / total


def _turn(nodes: list[Node], *, upright: bool) -> None:
    """Rotate the graph so that its long side lies along that of the canvas."""
    middle = sum(complex(node.x, node.y) for node in nodes) / len(nodes)
    points = [complex(node.x, node.y) - middle for node in nodes]
    long_axis = cmath.phase(sum(point * point for point in points)) / 2
    turn = cmath.rect(1, (math.pi / 2 if upright else 0) - long_axis)
    for node, point in zip(nodes, points, strict=True):
        node.x, node.y = (point * turn).real, (point * turn).imag


def _fit(nodes: list[Node], width: int, height: int) -> None:
    left, right = min(node.x for node in nodes), max(node.x for node in nodes)
    top, bottom = min(node.y for node in nodes), max(node.y for node in nodes)
    for node in nodes:
        node.x = width / 2 + (node.x - (left + right) / 2) / max(right - left, 1) * min(
            width - 110, 110 + 70 * len(nodes)
        )
        node.y = height / 2 - 8 + (node.y - (top + bottom) / 2) / max(bottom - top, 1) * (height - 100)


def _separate(nodes: list[Node], width: int, height: int) -> None:
    """Push apart nodes whose circles or labels overlap, along the axis that needs the smaller move."""
    widths = [node.half_width for node in nodes]
    for _ in range(_ROUNDS):
        for (a, a_width), (b, b_width) in combinations(zip(nodes, widths, strict=True), 2):
            across = a_width + b_width + _GAP - abs(a.x - b.x)
            down = a.radius + b.radius + _LABEL_HEIGHT + _GAP / 2 - abs(a.y - b.y)
            if 0 < across < down:
                push = math.copysign(across / 2, a.x - b.x)
                a.x, b.x = a.x + push, b.x - push
            elif 0 < down <= across:
                push = math.copysign(down / 2, a.y - b.y)
                a.y, b.y = a.y + push, b.y - push
        for node, half in zip(nodes, widths, strict=True):
            node.x = min(max(node.x, half + _GAP), width - half - _GAP)
            node.y = min(max(node.y, node.radius + _GAP), height - node.radius - _LABEL_HEIGHT - _GAP)


def _label_place(link: Link, source: Node, target: Node, nodes: list[Node]) -> tuple[int, int] | None:
    for share in (0.5, 0.6, 0.4, 0.7, 0.3) if link.type != RELATED else ():
        x, y = source.x + (target.x - source.x) * share, source.y + (target.y - source.y) * share
        if not any(node.covers(x, y, link.type) for node in nodes):
            return round(x), round(y)
    return None


def _rim(node: Node, towards: Node) -> tuple[float, float]:
    """The point just outside a node's circle at which a line to another node starts."""
    share = (node.radius + 3) / (math.hypot(towards.x - node.x, towards.y - node.y) or 1)
    return round(node.x + (towards.x - node.x) * share, 1), round(node.y + (towards.y - node.y) * share, 1)
