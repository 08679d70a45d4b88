"""Sites: the places in a model whose units can be ablated, and the universes that are made of them.

To add a kind of site, declare a `SiteKind`, and list it in a `Universe` in `UNIVERSES`. Its names, its random sets,
its masks and its record all follow from that.
"""

import re
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple, Protocol

from circuiteval.core import unknown
from circuiteval.models import hook_names

NODES = "nodes"
NEURON_LEVEL = "neurons"
EDGES = "edges"
WHOLE = -1  # the number of a unit that is all of its site, such as an MLP's output


class Shape(Protocol):
    """The sizes of a model, from which a kind of site takes its number of units."""

    @property
    def n_layers(self) -> int: ...

    @property
    def n_heads(self) -> int: ...

    @property
    def d_mlp(self) -> int | None: ...

    @property
    def parallel(self) -> bool | None: ...


class SiteKind(NamedTuple):
    """A kind of site, such as a layer's heads."""

    noun: str  # what one unit is called
    point: str  # TransformerLens's hook point in a block. Its axis after the position holds the units
    spelling: str  # a format string for a unit's name
    count_units: Callable[[Shape], int] | None = None  # None if the site is ablated as a whole

    def at(self, layer: int, shape: Shape) -> "Site":
        return Site(self, layer, self.count_units(shape) if self.count_units else 1)

    def parse(self, name: str) -> tuple[int, int] | None:
        """Return the layer and the unit that `name` spells, or None if it names no unit of this kind."""
        if found := _pattern_of(self.spelling).fullmatch(name):
            return int(found["layer"]), int(found.groupdict().get("unit", WHOLE))
        return None


@cache
def _pattern_of(spelling: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\{(layer|unit)\\}", r"(?P<\1>[0-9]{1,7})", re.escape(spelling)), re.IGNORECASE)


class Site(NamedTuple):
    """A place in one layer whose units can be ablated one by one."""

    kind: SiteKind
    layer: int
    units: int

    @property
    def hook(self) -> str:
        return self.kind.point if self.layer < 0 else hook_names.in_block(self.layer, self.kind.point)


def _count_heads(shape: Shape) -> int:  # a lambda would keep a `Node` from being pickled
    return shape.n_heads


def _count_neurons(shape: Shape) -> int:
    return shape.d_mlp or 0


HEADS = SiteKind("head", hook_names.Z, "L{layer}H{unit}", _count_heads)
MLPS = SiteKind("MLP", hook_names.MLP_OUT, "M{layer}")
NEURONS = SiteKind("neuron", hook_names.MLP_MATRIX_IN, "M{layer}N{unit}", _count_neurons)
# The token embedding comes before the first layer. Only edges ablate it.
EMBEDDING = Site(SiteKind("embedding", hook_names.EMBEDDING, "input"), layer=-1, units=1)


class Universe(NamedTuple):
    """What a circuit is chosen from, and so what may be ablated."""

    kinds: tuple[SiteKind, ...]  # of each layer's sites, in the order in which they are numbered
    never_ablated: str  # a clause for reports
    level: str = NODES  # the kind of its graph, a key of `GRAPHS`

    def holds(self, kind: SiteKind) -> bool:
        """Tell whether a circuit may name units of this kind. Among neurons, an MLP stands for all of its own."""
        return kind in self.kinds or (kind == MLPS and NEURONS in self.kinds)


UNIVERSES = {
    "heads": Universe((HEADS,), "all MLPs still run, as do the embeddings"),
    "heads_and_mlps": Universe((HEADS, MLPS), "the embeddings still run, but MLPs are ablated like heads"),
    "neurons": Universe((NEURONS,), "all attention still runs, as do the embeddings", NEURON_LEVEL),
    "heads_and_neurons": Universe((HEADS, NEURONS), "the embeddings still run", NEURON_LEVEL),
    EDGES: Universe(
        (HEADS, MLPS),
        "the token embedding is ablated like any source; position embeddings and attention's output bias never are",
        EDGES,
    ),
}


def node_universes() -> list[str]:
    """Return the names that `circuit.universe` may give, besides `auto`."""
    return [name for name, universe in UNIVERSES.items() if universe.level != EDGES]


def one_of(what: str, name: str, known: Collection[str]) -> str:
    """Return a name as it is, or refuse one that isn't known."""
    if name not in known:
        raise unknown(what, name[:40], known)
    return name


def known_universe(name: str) -> str:
    return one_of("universe", name, ["auto", *node_universes()])


def known_level(name: str) -> str:
    return one_of("level", name, {"auto", *(universe.level for universe in UNIVERSES.values())})


def site_kinds() -> list[SiteKind]:
    """Return each kind of site that some universe has."""
    return list(dict.fromkeys(kind for universe in UNIVERSES.values() for kind in universe.kinds))
