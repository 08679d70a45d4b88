"""From the `protocol` config to the protocols that run, in order, each with checked settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from circuiteval import catalogue
from circuiteval.core import InputError, Schema, unknown, validated
from circuiteval.protocols import ProtocolSpec
from circuiteval.protocols.framework.registry import defaults_of, protocol_named

LABELS = ("name", "description")


@dataclass(frozen=True)
class Selected:
    name: str
    protocol: ProtocolSpec
    settings: Schema

    @property
    def source(self) -> str | None:
        """The folder of stored results that it reads, in place of running its upstream protocols."""
        return getattr(self.settings, "source", None)


def select(config: Mapping[str, Any]) -> list[Selected]:
    if "name" not in config:
        raise InputError("No protocol was chosen. Add one, such as +protocol=c20.")
    if "only" not in config:
        return _in_order([config["name"]], {config["name"]: _selected(config, "protocol.")})

    members = {name: dict(each) for name, each in config.items() if isinstance(each, Mapping) and "name" in each}
    own = defaults_of(config["name"]) if config["name"] in catalogue.options("protocol") else config
    for key, value in config.items():
        if key in members or key in (*LABELS, "only"):
            continue
        # A bundle's own setting, such as follow_up, is one that its members share.
        takers = [member for member in members.values() if key in member and key in own]
        if not takers:
            known = [*own, *(f"{name}.{setting}" for name, member in members.items() for setting in member)]
            raise unknown("key", f"protocol.{key}", [f"protocol.{each}" for each in known])
        for member in takers if value is not None else ():
            member[key] = value
    only = [config["only"]] if isinstance(config["only"], str) else config["only"]
    if only is not None and not (isinstance(only, list) and only):
        raise InputError("protocol.only must list one protocol or more, such as 'protocol.only=[faith,c20]'.")
    for name in only or ():
        if str(name) not in members:
            raise unknown(f"member of {config['name']}", str(name), members)
    checked = {name: _selected(member, f"protocol.{name}.") for name, member in members.items()}
    # A list of protocols from Python is no bundle: each was asked for.
    wanted = [name for name, each in checked.items() if own is config or each.protocol.wanted(each.settings)]
    return _in_order([name for name in members if name in (only or wanted)], checked)


def _selected(config: Mapping[str, Any], prefix: str) -> Selected:
    protocol = protocol_named(str(config["name"]))
    # A user's own file for a protocol lacks the settings that a later release adds.
    values = catalogue.option("protocol", protocol.id) | dict(config)
    settings = validated(protocol.settings, {key: values[key] for key in values if key not in LABELS}, prefix)
    return Selected(config["name"], protocol, settings)


def _in_order(names: Sequence[str], checked: Mapping[str, Selected]) -> list[Selected]:
    ordered: dict[str, Selected] = {}
    for name in names:
        for upstream in () if checked[name].source else checked[name].protocol.upstream:
            if upstream not in ordered:
                ordered[upstream] = checked.get(upstream) or _selected(defaults_of(upstream), "")
        ordered.setdefault(name, checked[name])
    if len(ordered) > 1 and (alone := [name for name, each in ordered.items() if each.source]):
        raise InputError(f"With a source, {alone[0]} reads stored results alone. Run it as +protocol={alone[0]}.")
    if len(ordered) > 1 and (alone := [name for name, each in ordered.items() if each.protocol.search]):
        raise InputError(f"{alone[0]} finds its own circuit, so it runs alone. Then judge the files that it writes.")
    return list(ordered.values())
