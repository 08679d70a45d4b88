"""The names and values that circuiteval itself ships. No other text goes to W&B unasked.

They are read from the package's own files, so a new metric or option needs no entry here.
"""

import json
import re
from functools import cache

from circuiteval import catalogue
from circuiteval.core import DATA, digest
from circuiteval.core.paths import PACKAGE

NODE = r"(?:L\d+H\d+(?:\.[qkv])?|M\d+|input|logits)"
COMPONENT = re.compile(rf"{NODE}(?:->{NODE})?")
# In the source: a string without spaces, such as a metric's id; and a keyword or a field, which may name a column.
NAME_IN_CODE = re.compile(r'"([\w.{}-]+)"|(\w+)=|^    (\w+): ', re.MULTILINE)
CHOICES_IN_CODE = re.compile(r"Literal\[([^\]]*)\]")
DEVICES = ("cpu", "cuda", "mps")


def is_own_value(text: str) -> bool:
    """Whether it is, as a whole, a node, an edge, or one of the values that a setting offers."""
    return text in _own_values() or bool(COMPONENT.fullmatch(text))


def public_name(name: str) -> str:
    """A key, an id or a label. A part with a word that isn't one of circuiteval's names becomes a digest."""
    if COMPONENT.fullmatch(name) or name in _own_values():
        return name
    return ".".join(
        part if _own_words().issuperset(re.split("[_-]", part)) else f"own_{digest(part.lower())[:6]}"
        for part in name.split(".")
    )


@cache
def _source() -> str:
    return "".join(file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py"))


@cache
def _own_values() -> frozenset[str]:
    values = {"", *DEVICES, *re.findall(r'"(\w+)"', " ".join(CHOICES_IN_CODE.findall(_source())))}
    for group in catalogue.GROUPS:
        for name in catalogue.options(group):
            values |= {name, *(value for value in catalogue.option(group, name).values() if isinstance(value, str))}
    for circuit in map(catalogue.circuit, catalogue.circuit_names()):
        values |= {*circuit.members_by_role, *(position for site in circuit.sites for position in site.at)}
    for task in map(catalogue.task, catalogue.task_names()):
        values |= {word for each in task.counterfactuals for word in (each.name, each.description)}
    return frozenset(values)


@cache
def _own_words() -> frozenset[str]:
    topics = (DATA / "evals" / "topics.jsonl").read_text(encoding="utf-8").splitlines()
    names = [*map("".join, NAME_IN_CODE.findall(_source())), *(json.loads(line)["topic"] for line in topics)]
    return frozenset(word for name in names for word in re.split(r"[_.{}-]", name))
