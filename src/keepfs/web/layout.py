"""Place a small graph on a canvas. The same graph always gives the same picture."""

from __future__ import annotations

import cmath
import math
import unicodedata
from dataclasses import dataclass
from itertools import combinations, product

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
        columns = sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in self.label)
        return max(self.radius, columns * _CHAR_WIDTH / 2)


@dataclass(frozen=True)
class Edge:
    link: Link
    source: int
    target: int
    start: tuple[float, float]
    end: tuple[float, float]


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
    height = min(640, 260 + _ROOM_PER_NODE * len(nodes) // width)
    if nodes:
        _settle(nodes, _distances(len(nodes), pairs))
        _turn(nodes, upright=height > width)
        _fit(nodes, width, height)
        _separate(nodes, width, height)
    edges = [
        Edge(link, a, b, _rim(nodes[a], nodes[b]), _rim(nodes[b], nodes[a]))
        for link, (a, b) in zip(graph.links, pairs, strict=True)
    ]
    return Drawing(nodes, edges, width, height)


def _distances(count: int, pairs: list[tuple[int, int]]) -> list[list[float]]:
    """In links. What is not connected counts as fairly near, or it would squeeze the rest into a corner."""
    apart = [[0 if a == b else 1 + count**0.5 / 2 for b in range(count)] for a in range(count)]
    for a, b in pairs:
        apart[a][b] = apart[b][a] = 1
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
    """So that the graph's long side lies along that of the canvas."""
    middle = sum(complex(node.x, node.y) for node in nodes) / len(nodes)
    points = [complex(node.x, node.y) - middle for node in nodes]
    turn = cmath.rect(1, (math.pi * upright - cmath.phase(sum(point * point for point in points))) / 2)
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
    """Push apart those whose circles or labels overlap, by the shorter way."""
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


def _rim(node: Node, towards: Node) -> tuple[float, float]:
    share = (node.radius + 3) / (math.hypot(towards.x - node.x, towards.y - node.y) or 1)
    return round(node.x + (towards.x - node.x) * share, 1), round(node.y + (towards.y - node.y) * share, 1)
