"""What a diagram is made of, and which of its arrows are the main ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mean
from typing import Literal, NamedTuple

from circuiteval.circuits import HEADS, Node

ONLY_ARROW = 0.01  # of the strongest arrow: what a box's one way in or out must reach
FURTHER_ARROW = 0.08  # and what any other must
MOST_IN = 3
MOST_INTO_LOGITS = 6
MOST_OUT = 4


class Box(NamedTuple):
    name: str
    nodes: Sequence[Node]  # the strongest first
    position: str
    detail: str = ""
    tone: Literal["raises", "lowers", "neither"] = "neither"  # what it does to the answer directly

    @property
    def depth(self) -> float:
        """The mean layer of its nodes. A layer's MLP follows its heads."""
        return mean(node.layer + 0.5 * (node.kind != HEADS) for node in self.nodes)

    @property
    def members(self) -> list[str]:
        return [f"{node.layer}.{node.unit}" if node.kind == HEADS else str(node) for node in self.nodes]


class Token(NamedTuple):
    """The token embedding at a position."""

    position: str


class Arrow(NamedTuple):
    source: Box | Token
    destination: Box | None  # None is the logits
    strength: float  # below 0 where it works against the answer
    ports: str = ""


@dataclass(frozen=True)
class Diagram:
    boxes: Sequence[Box]  # the strongest first
    arrows: Sequence[Arrow]
    tokens: Mapping[str, str]  # each position in order, with its token in an example if there is one

    @property
    def positions(self) -> list[str]:
        """The positions at which there is a box."""
        return [position for position in self.tokens if any(box.position == position for box in self.boxes)]

    def of_boxes(self, boxes: Sequence[Box], most_in: int = MOST_IN) -> "Diagram":
        """Return the diagram of some boxes, with the main arrows among those that lead upwards."""
        fewer = replace(self, boxes=boxes)
        depths: dict[Box | Token | None, float] = {box: box.depth for box in boxes}
        depths |= {Token(position): -1 for position in fewer.positions} | {None: float("inf")}
        upwards = [
            arrow
            for arrow in self.arrows
            if arrow.source in depths and depths[arrow.source] < depths.get(arrow.destination, -1)
        ]
        return replace(fewer, arrows=_main(upwards, most_in))


def _main(arrows: Sequence[Arrow], most_in: int) -> list[Arrow]:
    """Choose each box's strongest way out, and then its strongest way in and any other strong arrow."""
    ranked = sorted((arrow for arrow in arrows if arrow.strength), key=lambda arrow: -abs(arrow.strength))
    chosen: dict[Arrow, None] = {}
    into: Counter[Box | None] = Counter()
    out_of: Counter[Box | Token] = Counter()
    for ways_out_only in (True, False):
        for arrow in ranked:
            source, destination = arrow[:2]
            is_way_out = isinstance(source, Box) and not out_of[source]
            needed = ONLY_ARROW if is_way_out or not into[destination] else FURTHER_ARROW
            has_room = into[destination] < (most_in if destination else MOST_INTO_LOGITS) and out_of[source] < MOST_OUT
            is_strong = abs(arrow.strength) >= needed * abs(ranked[0].strength)
            if has_room and is_strong and arrow not in chosen and (is_way_out or not ways_out_only):
                chosen[arrow] = None
                into[destination] += 1
                out_of[source] += 1
    return [arrow for arrow in ranked if arrow in chosen]
