"""Every count in the settings has a limit, which docs/running.md states."""

import re
from pathlib import Path

import pytest

from circuiteval import InputError, evaluate
from circuiteval.cli import launch
from circuiteval.config import RunConfig
from circuiteval.engine.ablations.methods import METHODS
from circuiteval.protocols.framework.registry import protocols

PAGE = Path(__file__).parents[1] / "docs" / "running.md"
NO_COUNTS = ("edit.layer", ".chat_args")  # an index, and values that are handed to a chat template


def limits_in(schema, name, definitions):
    """Each whole number within a JSON schema, with its limit or None."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if schema.get("type") == "integer" and not name.endswith(NO_COUNTS):
        yield name, schema.get("maximum")
    for key, each in schema.get("properties", {}).items():
        yield from limits_in(each, f"{name}.{key}".lstrip("."), definitions)
    for each in [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(each, dict):
            yield from limits_in(each, name, definitions)


def enforced():
    limits = {}
    for name, settings in ({"": RunConfig} | METHODS | {id_: p.settings for id_, p in protocols().items()}).items():
        schema = settings.model_json_schema()
        limits.update(limits_in(schema, name, schema.get("$defs")))
    return limits


def test_every_count_has_a_limit():
    assert [name for name, limit in enforced().items() if limit is None] == []


def test_the_docs_state_every_limit():
    section = PAGE.read_text(encoding="utf-8").partition("## Limits")[2]
    usual = int(re.search(r"up\s+to\s+([\d,]+\d)", section)[1].replace(",", ""))
    listed = {
        key: int(limit.replace(",", ""))
        for limit, keys in re.findall(r"^\| ([\d,]+) \| (.*) \|$", section, re.MULTILINE)
        for key in re.findall("`(.*?)`", keys)
    }
    assert listed == {key: limit for key, limit in enforced().items() if limit != usual}


@pytest.mark.parametrize(
    ("key", "limit"), [("baseline.sets", 10**6), ("prompts.n", 10**7), ("protocol.composition_sets", 10**7)]
)
def test_a_count_past_its_limit_is_refused_before_the_model_is_looked_for(key, limit):
    with pytest.raises(InputError, match=rf"{key}.*1000000000: .* equal to {limit}\.$"):
        evaluate("no/such-model", "ioi", protocols="weights", settings={key: 10**9})


@pytest.mark.parametrize("swept", [["seed=range(1000000000)"], ["seed=range(40)", "batch_size=range(1,41)"]])
def test_a_sweep_of_too_many_jobs_is_refused_before_they_are_listed(swept, monkeypatch):
    monkeypatch.setattr(launch, "MOST_RUNS", 1000)
    with pytest.raises(InputError, match=r"may have 1,000 jobs, .* Shorten seed"):
        launch.launch(["-m", "+protocol=faith", *swept])
