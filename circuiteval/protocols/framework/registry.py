"""Finds the protocols by id, wherever their modules lie, and the bundles that they name."""

from functools import cache
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

import circuiteval.protocols
from circuiteval import catalogue
from circuiteval.core import unknown
from circuiteval.protocols.framework.spec import ProtocolSpec
from circuiteval.results.claims import Rules, rules_from
from circuiteval.results.metric import Ranges


@cache
def protocols() -> dict[str, ProtocolSpec]:
    """Return the `PROTOCOL` of every module below `circuiteval.protocols`, in the order in which a bundle runs them."""
    found: dict[str, ProtocolSpec] = {}
    for module in walk_packages(circuiteval.protocols.__path__, "circuiteval.protocols."):
        if spec := getattr(import_module(module.name), "PROTOCOL", None):
            if found.setdefault(spec.id, spec) is not spec:
                raise RuntimeError(f"{module.name} declares {spec.id!r}, and so does another module.")
            if missing := {spec.id, *spec.bundles} - set(catalogue.options("protocol")):
                raise RuntimeError(f"{module.name} needs the file conf/protocol/{min(missing)}.yaml.")
    return {spec.id: spec for spec in sorted(found.values(), key=lambda spec: (spec.order, spec.id))}


def protocol_named(name: str) -> ProtocolSpec:
    if name not in protocols():
        raise unknown("protocol", name, protocols())
    return protocols()[name]


def claim_rules() -> Rules:
    """Return which metrics define and check each claim, as the protocols declare."""
    return rules_from({name: spec.claims for name, spec in protocols().items()})


def metric_ranges() -> Ranges:
    """Return the ranges that the protocols declare for their metrics."""
    return {ids: ends for spec in protocols().values() for ids, ends in spec.ranges.items()}


def members_of(bundle: str) -> dict[str, dict[str, Any]]:
    """Return each member's defaults. A single protocol has no members."""
    return {name: catalogue.option("protocol", name) for name, spec in protocols().items() if bundle in spec.bundles}


def defaults_of(name: str) -> dict[str, Any]:
    """Return the config of a protocol or a bundle, as Hydra composes it."""
    return members_of(name) | catalogue.option("protocol", name)
