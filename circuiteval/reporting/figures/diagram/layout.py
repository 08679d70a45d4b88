"""Where a diagram's boxes and arrows go, in inches from its lower left corner. Nothing overlaps, by construction.

1. The width is divided into slots. Each position gets one, and those with most boxes get any that are left.
2. From the shallowest up, a box takes the lowest row that has a free slot, and lies above its sources and no lower
   than the box before it. Its text is wrapped to its width.
3. An arrow bends only between rows, and crosses a row in a lane beside the boxes.
4. Boxes are added from the strongest down, until the next would make the whole too tall.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from circuiteval.reporting.figures.diagram.parts import MOST_IN, Arrow, Box, Diagram, Token
from circuiteval.reporting.figures.style import WIDTH, short, with_code_points

FONT_SIZE = 8.5  # which is 6.7 points in a column of 3.3 inches
LINE = 0.14
PADDING = 0.04  # inside a box
MARGIN = 0.09  # on each side of a box, for the lanes
ROW_GAP = 0.4
FOOT = 0.42  # for the positions and their tokens
LANE = 0.05
PORTS_WIDTH = 0.28  # of an arrow's head and its label
FEWEST_SLOTS = 4
MOST_POSITIONS = 5
MOST_BOXES = 14
TALLEST = 6.8
TITLE_LINES = 3
MEMBER_LINES = 3

Point = tuple[float, float]


class Frame(NamedTuple):
    """A rectangle with its text."""

    left: float
    bottom: float
    width: float
    height: float
    row: int
    title: Sequence[str] = ()
    lines: Sequence[str] = ()

    @property
    def middle(self) -> float:
        return self.left + self.width / 2

    @property
    def top(self) -> float:
        return self.bottom + self.height


@dataclass(frozen=True)
class Layout:
    diagram: Diagram  # what is drawn of the whole
    frames: dict[Box | Token | None, Frame]  # None is the logits, and a `Token` the foot of a position's column
    routes: dict[Arrow, list[Point]]  # the ends of each upright stretch, from the source up
    height: float


def lay_out(whole: Diagram) -> Layout:
    """Return the layout of as many of the strongest boxes as fit."""
    layout = _layout(whole, whole.boxes[:1])
    for box in whole.boxes[1:MOST_BOXES]:
        boxes = [*layout.diagram.boxes, box]
        if len({each.position for each in boxes}) <= MOST_POSITIONS:
            if (larger := _layout(whole, boxes)).height > TALLEST:
                break
            layout = larger
    return layout


def _layout(whole: Diagram, boxes: Sequence[Box]) -> Layout:
    counts = Counter(box.position for box in boxes)
    slots = dict.fromkeys(counts, 1)
    for _ in range(FEWEST_SLOTS - len(slots)):
        slots[max(slots, key=lambda position: counts[position] / slots[position])] += 1
    slot = WIDTH / sum(slots.values())
    width = slot - 2 * MARGIN
    diagram = whole.of_boxes(tuple(boxes), min(MOST_IN, int(width / PORTS_WIDTH)))

    frames: dict[Box | Token | None, Frame] = {}
    left = 0.0
    for position in diagram.positions:
        room = slots[position] * slot
        token = [_fitted(diagram.tokens[position].strip() or diagram.tokens[position], room - MARGIN)]
        frames[Token(position)] = Frame(left, 0, room, FOOT, 0, [_fitted(position, room - MARGIN, bold=True)], token)
        left += room
    bands = [(0.0, FOOT)]  # the bottom and the top of each row
    has_arrows_from_tokens = any(isinstance(arrow.source, Token) for arrow in diagram.arrows)
    for row in _rows(diagram, slots):
        bottom = bands[-1][1] + (ROW_GAP if len(bands) > 1 or has_arrows_from_tokens else MARGIN)
        for box in row:
            beside = [each for each in row if each.position == box.position]
            column = frames[Token(box.position)]
            middle = column.left + column.width * (beside.index(box) + 0.5) / len(beside)
            title, lines = _text(box, width - 2 * PADDING)
            height = LINE * (len(title) + len(lines)) + 2 * PADDING
            frames[box] = Frame(middle - width / 2, bottom, width, height, len(bands), title, lines)
        bands.append((bottom, max(frames[box].top for box in row)))
    if any(arrow.destination is None for arrow in diagram.arrows):
        last = frames[Token(diagram.positions[-1])]
        bottom = bands[-1][1] + ROW_GAP
        frames[None] = Frame(
            last.left + MARGIN, bottom, last.width - 2 * MARGIN, LINE + 2 * PADDING, len(bands), ["logits"]
        )
        bands.append((bottom, frames[None].top))
    return Layout(diagram, frames, _routes(diagram.arrows, frames, bands), bands[-1][1] + MARGIN)


def _rows(diagram: Diagram, slots: dict[str, int]) -> list[list[Box]]:
    rows: list[list[Box]] = [[]]
    for box in sorted(diagram.boxes, key=lambda box: box.depth):
        is_fed = any(arrow.destination == box and arrow.source in rows[-1] for arrow in diagram.arrows)
        if is_fed or sum(each.position == box.position for each in rows[-1]) == slots[box.position]:
            rows.append([])
        rows[-1].append(box)
    return rows


def _routes(
    arrows: Sequence[Arrow], frames: dict[Box | Token | None, Frame], bands: Sequence[Point]
) -> dict[Arrow, list[Point]]:
    lanes = np.arange(LANE / 2, WIDTH, LANE)
    crowding = np.zeros((len(bands), len(lanes)))
    for frame in frames.values():
        crowding[frame.row, np.abs(lanes - frame.middle) < frame.width / 2 + LANE / 2] = np.inf
    across: dict[Arrow, list[float]] = {}  # where each arrow crosses each row, with its two ends
    for arrow in arrows:
        start = frames[arrow.source]
        end = frames[arrow.destination]
        across[arrow] = [start.middle]
        for row in range(start.row + 1, end.row):
            # Going straight on is a little cheaper than a step towards the end.
            lane = (1.1 * np.abs(lanes - across[arrow][-1]) + np.abs(lanes - end.middle) + crowding[row]).argmin()
            crowding[row, lane] += 1
            crowding[row, max(lane - 1, 0) : lane + 2] += 0.15
            across[arrow].append(float(lanes[lane]))
        across[arrow].append(end.middle)
    _spread_ends(across, frames)
    routes = {}
    for arrow, places in across.items():
        start = frames[arrow.source]
        end = frames[arrow.destination]
        stretches = [(start.top, bands[start.row][1]), *bands[start.row + 1 : end.row], (end.bottom - LINE, end.bottom)]
        routes[arrow] = [(x, y) for x, stretch in zip(places, stretches, strict=True) for y in stretch]
    return routes


def _spread_ends(across: dict[Arrow, list[float]], frames: dict[Box | Token | None, Frame]) -> None:
    """Spread the arrows that leave or enter a box along its side, in the order of where they go or come from."""
    for end, neighbour in ((-1, -2), (0, 1)):
        by_frame = defaultdict(list)
        for arrow in across:
            by_frame[arrow.destination if end else arrow.source].append(arrow)
        for key, own in by_frame.items():
            frame = frames[key]
            room = frame.width / len(own)
            for place, arrow in enumerate(sorted(own, key=lambda arrow: across[arrow][neighbour])):
                # A label stands to the right of its arrow's head, within the arrow's own share of the side.
                offset = min(room / 2, room - PORTS_WIDTH + LANE) if end and arrow.ports else room / 2
                across[arrow][end] = frame.left + place * room + offset


def _text(box: Box, width: float) -> tuple[list[str], list[str]]:
    """Return the lines of a box's title, and those below it. Members that don't fit are counted."""
    title = _wrapped(short(box.name, 80).replace("_", " ").split(), width, bold=True)
    if len(title) > TITLE_LINES:
        title[TITLE_LINES - 1 :] = [_fitted(" ".join(title[TITLE_LINES - 1 :]) + "…", width, bold=True)]
    names = box.members
    shown = min(len(names), 4 * MEMBER_LINES)
    while (
        len(lines := _wrapped([*names[:shown], *[f"+{len(names) - shown}"] * (shown < len(names))], width))
        > MEMBER_LINES
    ):
        shown -= 1
    return title, lines + _wrapped(box.detail.split(), width)


def _wrapped(words: Sequence[str], width: float, bold: bool = False) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and _width_of(f"{lines[-1]} {word}", bold) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(_fitted(word, width, bold))
    return lines


def _fitted(text: str, width: float, bold: bool = False) -> str:
    """Return a text as one line that is no wider than this."""
    lengths = range(40, 0, -1)
    return next((short(text, n) for n in lengths if _width_of(short(text, n), bold) <= width), "")


@lru_cache(4096)
def _width_of(text: str, bold: bool) -> float:
    font = FontProperties(family=["DejaVu Sans"], size=FONT_SIZE, weight="bold" if bold else "normal")
    with warnings.catch_warnings(action="ignore"):  # of a glyph that only the bold font lacks
        width, _, _ = text_to_path.get_text_width_height_descent(with_code_points(text), font, ismath=False)
    return width / 72
