"""From the `protocol` config to the protocols that run, in order, each with checked settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from circuiteval import catalogue
from circuiteval.core import InputError, Schema, unknown, validated
from circuiteval.protocols import ProtocolSpec
from circuiteval.protocols.framework.registry import defaults_of, protocol_named
from circuiteval.protocols.own.finding import TARGET, own_function
from circuiteval.protocols.own.measure import Score
from circuiteval.protocols.own.protocol import CUSTOM, OwnSettings, custom_metrics, declared_settings, own_protocol

LABELS = ("name", "description")


@dataclass(frozen=True)
class Selected:
    """A protocol that is to run, with its checked settings."""

    name: str
    protocol: ProtocolSpec
    settings: Schema
    optional: bool = False  # whether it runs only as a bundle's member, and wasn't asked for by name

    @property
    def source(self) -> str | None:
        """The folder in which the results of its upstream protocols are looked up, if it names one."""
        return getattr(self.settings, "source", None) if self.protocol.upstream else None


def select(config: Mapping[str, Any], metrics: Mapping[str, Score] | None = None) -> list[Selected]:
    """Return the protocols that a config asks for, in order. `metrics` are a caller's own, which run last."""
    if not names_protocol(config):
        raise InputError("No protocol was chosen. Add one, such as +protocol=c20.")
    if "only" in config and TARGET not in config:
        names, checked = _members(config)
    else:
        one = _selected(config, "protocol.")
        names = [one.name]
        checked = {one.name: one}
    if metrics:
        names.append(CUSTOM)
        checked[CUSTOM] = Selected(CUSTOM, *custom_metrics(metrics))
    return _in_order(names, checked)


def insisting_on_ablation(selected: Sequence[Selected]) -> ProtocolSpec | None:
    """Return the protocol that runs alone with an ablation of its own, if there is one."""
    return selected[0].protocol if len(selected) == 1 and selected[0].protocol.ablation else None


def names_protocol(config: Mapping[str, Any]) -> bool:
    return "name" in config or TARGET in config


def _members(config: Mapping[str, Any]) -> tuple[list[str], dict[str, Selected]]:
    """Return the keys of a bundle's members that run, and all its members by key."""
    members = {key: dict(each) for key, each in config.items() if isinstance(each, Mapping) and names_protocol(each)}
    bundle = defaults_of(config["name"]) if config["name"] in catalogue.options("protocol") else config
    keys = {name: _keys_of(member, name) for name, member in members.items()}
    for key, value in config.items():
        if key in members or key in (*LABELS, "only"):
            continue
        # A bundle's own setting, such as follow_up, is one that its members share.
        sharing = [member for name, member in members.items() if key in keys[name] and key in bundle]
        if not sharing:
            known = [*bundle, *(f"{name}.{setting}" for name in members for setting in keys[name])]
            raise unknown("key", f"protocol.{key}", [f"protocol.{each}" for each in known if each != key])
        for member in sharing if value is not None else ():
            member[key] = value
    only = [config["only"]] if isinstance(config["only"], str) else config["only"]
    if only is not None and not (isinstance(only, list) and only):
        raise InputError("protocol.only must list one protocol or more, such as 'protocol.only=[faith,c20]'.")
    for name in only or ():
        if str(name) not in members:
            raise unknown(f"member of {config['name']}", str(name), members)
    checked = {name: _selected(member, f"protocol.{name}.", name) for name, member in members.items()}
    # A list of protocols from Python is no bundle: each was asked for.
    if only or bundle is config:
        return [name for name in members if name in (only or members)], checked
    wanted = [name for name, each in checked.items() if each.protocol.wanted(each.settings)]
    return wanted, {name: replace(each, optional=True) for name, each in checked.items()}


def _keys_of(member: Mapping[str, Any], name: str) -> set[str]:
    """Return a member's keys. A user's protocol has its defaults in its function, and not in the config."""
    own = own_function(member, name)
    return {*member, *(declared_settings(own[1]) if own else ())}


def _selected(config: Mapping[str, Any], prefix: str, member: str | None = None) -> Selected:
    if own := own_function(config, member):
        name, function = own
        given = {key: value for key, value in config.items() if key not in (*LABELS, TARGET)}
        return Selected(name, *own_protocol(name, function, given, config.get("description"), prefix))
    protocol = protocol_named(str(config["name"]))
    # A user's own file for a protocol may leave out any setting.
    values = catalogue.option("protocol", protocol.id) | dict(config)
    settings = validated(protocol.settings, {key: values[key] for key in values if key not in LABELS}, prefix)
    return Selected(config["name"], protocol, settings)


def _in_order(names: Sequence[str], checked: Mapping[str, Selected]) -> list[Selected]:
    """Put each protocol after those upstream of it, and refuse protocols that can't run together."""
    ordered: dict[str, Selected] = {}
    for name in names:
        for upstream in checked[name].protocol.upstream:
            if upstream not in ordered:
                ordered[upstream] = checked.get(upstream) or _selected(defaults_of(upstream), "")
        ordered.setdefault(name, checked[name])
    run_as = [each.name for each in ordered.values() if isinstance(each.settings, OwnSettings)]
    if twice := [name for name in run_as if run_as.count(name) > 1]:
        raise InputError(f"Two of the protocols are called {twice[0]!r}, so their metrics would have the same ids.")
    if len(ordered) > 1 and (alone := [name for name, each in ordered.items() if each.protocol.search]):
        raise InputError(f"{alone[0]} finds its own circuit, so it runs alone. Then judge the files that it writes.")
    return list(ordered.values())
