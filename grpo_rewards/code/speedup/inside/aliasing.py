"""Whether a rewrite uses one mutable object where the original uses several.

The two sides' values are known to be equal, and each mutable object has been paired with those in the same places on
the other side. A rewrite may share less than the original, and may pick another of several equal objects. So pairs
that have an object in common form a group, and in each group the rewrite needs as many objects as the original.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple


class Match(NamedTuple):
    """Two mutable objects that stand in the same place."""

    left: Any
    right: Any
    in_result: bool


def overshared(matches: list[Match]) -> list[Match]:
    """The places of an object that the rewrite shares and the original does not. Empty if there is none."""
    borrowed = [{_memory(match[side])[0] for match in matches if not match.in_result} for side in (0, 1)]

    def identity(side: int, value: Any) -> Hashable:
        """Any view of an argument is that argument. The rows of a new array are separate."""
        buffer, offset = _memory(value)
        return side, buffer, 0 if buffer in borrowed[side] else offset

    edges = [(identity(0, match.left), identity(1, match.right)) for match in matches]
    parents: dict[Any, Any] = {node: node for edge in edges for node in edge}

    def group(node: Any) -> Any:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for left, right in edges:
        parents[group(right)] = group(left)
    surplus: Counter[Any] = Counter()
    for node in parents:
        surplus[group(node)] += 1 if node[0] else -1
    partners: dict[Any, Any] = {}
    for left, right in edges:
        if partners.setdefault(right, left) != left and surplus[group(right)] < 0:
            return [match for match, edge in zip(matches, edges) if edge[1] == right]  # noqa: B905
    return []


def _memory(value: Any) -> tuple[Hashable, int]:
    place = getattr(value, "place", None)
    return (("array", place[0]), place[1]) if isinstance(place, tuple) else (id(value), 0)
