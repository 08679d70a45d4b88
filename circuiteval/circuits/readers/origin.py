"""The keys with which a file of ours says where its circuit was found."""

import re
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from circuiteval.circuits.circuit import StatedCircuit, StatedSetup
from circuiteval.circuits.sites import known_universe
from circuiteval.core import InputError, located, shown, unknown
from circuiteval.files.columns import NO_ALIASES, is_absent, named_fields

SCORINGS = ("one_token", "first_difference")
YAML_NULLS = ("null", "Null", "NULL", "~")
# A file that has `ranked_on` and no `setup` names its ablation in the sentence under `source` or `convention`.
ABLATION_IN_WORDS = re.compile(r"\b(?:with|under) (\w+) ablation\b")


def with_origin(circuit: StatedCircuit, keys: Mapping[str, Any]) -> StatedCircuit:
    """Return the circuit with its universe, model, task, source, set-up and ranking prompts."""
    universe = known_universe(text_under(keys, "universe") or "auto")
    model, task, source = (text_under(keys, key) for key in ("model", "task", "source"))
    with located("`setup`"):
        setup = _setup(named_fields(keys.get("setup", {}), NO_ALIASES))
    ranked_on = _ranked_on(keys.get("ranked_on", []))
    in_words = ABLATION_IN_WORDS.search(source or text_under(keys, "convention") or "")
    if in_words and ranked_on and not setup.ablation:
        setup = replace(setup, ablation=in_words[1])
    return replace(circuit, universe=universe, model=model, task=task, source=source, setup=setup, ranked_on=ranked_on)


def text_under(keys: Mapping[str, Any], key: str) -> str | None:
    """Return the text that a key holds, or None if it is missing, empty or null."""
    if is_absent(value := keys.get(key)):
        return None
    if not isinstance(value, str):
        raise InputError(f"`{key}` should be text, but is {shown(value)}. Put it in quotes.")
    return None if value in YAML_NULLS else value.strip() or None


def check_keys(keys: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for key in keys:
        if key not in known:
            raise unknown("circuit key", key[:40], known)


def _setup(stated: Mapping[str, Any]) -> StatedSetup:
    check_keys(stated, tuple(each.name for each in fields(StatedSetup)))
    # JSON has booleans and numbers, where YAML's scalars are all read as text.
    texts = {key: str(value) if isinstance(value, int) else value for key, value in stated.items()}
    bos, scoring, seed = (text_under(texts, key) for key in ("bos", "scoring", "seed"))
    if bos and bos.lower() not in ("true", "false"):
        raise InputError(f"`bos` is {shown(bos)}. Write true or false.")
    if scoring and scoring not in SCORINGS:
        raise unknown("scoring", scoring[:40], SCORINGS)
    if seed and not (re.fullmatch("[0-9]{1,10}", seed) and int(seed) < 2**32):
        raise InputError(f"`seed` is {shown(seed)}. Give a whole number from 0 to {2**32 - 1}.")
    return StatedSetup(
        ablation=text_under(texts, "ablation"),
        counterfactual=text_under(texts, "counterfactual"),
        bos=bos.lower() == "true" if bos else None,
        scoring=scoring,
        seed=int(seed) if seed else None,
    )


def _ranked_on(stated: object) -> frozenset[str]:
    if not isinstance(stated, list | tuple) or not all(isinstance(fingerprint, str) for fingerprint in stated):
        raise InputError("`ranked_on` should be a list of prompt fingerprints. Restore it, or remove it.")
    return frozenset(stated)
