"""One module, one YAML file and one drawing function make a protocol."""

import shutil
import sys
from dataclasses import replace

import pytest
from omegaconf import OmegaConf

from circuiteval import InputError, catalogue, evaluate, load_result
from circuiteval.protocols import Checks, loss
from circuiteval.protocols.faithfulness import c20_corrupt_restore
from circuiteval.protocols.framework.registry import claim_rules, defaults_of, members_of, protocols
from circuiteval.reporting import figures
from circuiteval.reporting.figures.makers import drawing_named
from circuiteval.results.claims import rules_from
from circuiteval.runner.selection import select
from tests import tiny
from tests.command_line import rows_of
from tests.reporting.helpers import page_text

MODULE = """
import numpy as np

from circuiteval.protocols import (
    NON_NEGATIVE, Checks, ProtocolSpec, RunKind, Schema, SettingsWords, TableFigure, Threshold
)


class Settings(Schema):
    threshold: float
    scale: float


def run(context, settings, findings):
    runs = context.compare(RunKind.CIRCUIT).own
    gaps = settings.scale * np.abs(runs.circuit["ld"] - runs.full["ld"])
    findings.mean("GAP.mean", gaps, context.sample)
    # One template has all of it, so an interval across templates would reach below 0.
    lopsided = gaps * [item.prompt.template == "t3" for item in context.prompts.items]
    findings.mean("GAP.lopsided", lopsided, context.sample)
    findings.tables["prompts"] = context.prompt_table({"gap": gaps})


PROTOCOL = ProtocolSpec(
    id="gap",
    title="GAP: gap in LD",
    question="Does the circuit alone give the model's LD?",
    method="The gap is the absolute difference in LD between the circuit and the model.",
    run=run,
    settings=Settings,
    gates=lambda s: {"GAP.mean": Threshold(high=s.threshold)},
    bundles=("all",),
    claims={"GAP.mean": Checks("sufficient", "its LD is far from the model's (GAP)")},
    ranges={"GAP.*": NON_NEGATIVE},
    nouns={"GAP.mean": "the mean gap"},
    settings_words=SettingsWords(sentences=["We counted {scale:percent} of each gap."]),
    figures=[TableFigure("prompts", "gaps.histogram")],
)
"""
DRAWING = """
from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import new_plot


def histogram(result, table):
    figure, axes = new_plot()
    axes.hist(table["gap"])
    yield Picture("gaps", "GAP: each prompt", f"The gaps of {len(table)} prompts.", figure)
"""


@pytest.fixture
def with_gap_protocol(tmp_path, monkeypatch):
    """Add the three files, in folders that stand in for the package's own."""
    for package, file, text in ((loss, "any_name.py", MODULE), (figures, "gaps.py", DRAWING)):
        (folder := tmp_path / package.__name__).mkdir()
        (folder / file).write_text(text)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
    conf = shutil.copytree(catalogue.CONF, tmp_path / "conf")
    (conf / "protocol/gap.yaml").write_text("name: gap\ndescription: The gap.\nthreshold: 0.001\nscale: 0.5\n")
    monkeypatch.setattr(catalogue, "CONF", conf)
    monkeypatch.setattr(catalogue.options, "__defaults__", (conf,))
    protocols.cache_clear()
    yield
    protocols.cache_clear()
    for name in (f"{loss.__name__}.any_name", f"{figures.__name__}.gaps"):
        sys.modules.pop(name, None)


@pytest.mark.slow
@pytest.mark.usefixtures("with_gap_protocol")
def test_a_new_protocol_gets_its_bundle_claim_range_words_and_figure_from_its_spec(tiny_model, tmp_path):
    assert "gap" in members_of("all") and "gap" not in members_of("evals")
    rows = rows_of(tiny.solved_prompts(n=25, lengths=(3, 4, 5, 6, 7)))
    settings = {"protocol.faith.faithfulness": -9, "protocol.faith.overshoot": 9, "baseline.sets": 0}
    evaluate(tiny_model, ["L0H1"], rows, ["faith", "gap"], settings=settings, output=tmp_path / "out")

    result = load_result(tmp_path / "out")
    sufficient = result.claims[0]
    assert (sufficient.outcome, sufficient.gates) == ("not_supported", ["FAITH.normalized", "GAP.mean"])
    assert "But its LD is far from the model's (GAP)." in sufficient.remarks
    assert result.metric("GAP.lopsided").ci_templates[0] == 0
    page = page_text(tmp_path / "out")
    for text in (
        result.protocols["gap"].question,
        result.protocols["gap"].method,
        "We counted 50% of each gap.",
        "passes if the mean gap is at most 0.001.",
        "The gaps of 25 prompts.",
    ):
        assert text in page


def test_every_declared_figure_has_a_drawing_function():
    assert all(callable(drawing_named(each.drawing)) for spec in protocols().values() for each in spec.figures)


def test_the_words_for_a_level_replace_fields_that_the_spec_has():
    for spec in protocols().values():
        assert spec.by_level.keys() <= set(spec.levels)
        assert all(spec.at_level(level) != spec for level in spec.by_level)


def test_every_claim_has_a_defining_test_and_an_unknown_claim_is_named():
    assert {name: rule.protocols for name, rule in claim_rules().items()} == {
        "sufficient": ("faith", "c20"),
        "necessary": ("faith",),
        "general": ("d07",),
        "parsimonious": ("d08",),
        "specific": ("specificity",),
    }
    with pytest.raises(ValueError, match="'suficient'"):
        rules_from({"gap": {"GAP.mean": Checks("suficient", "it fails")}})


def test_every_file_of_the_group_is_a_protocol_or_a_bundle_with_members():
    assert all((name in protocols()) != bool(members_of(name)) for name in catalogue.options("protocol"))


@pytest.mark.parametrize(
    ("change", "message"), [({"id": "c21"}, "so does another"), ({"bundles": ("al",)}, "conf/protocol/al.yaml")]
)
def test_a_wrong_declaration_is_named(monkeypatch, change, message):
    monkeypatch.setattr(c20_corrupt_restore, "PROTOCOL", replace(c20_corrupt_restore.PROTOCOL, **change))
    with pytest.raises(RuntimeError, match=message):
        protocols.__wrapped__()


def test_a_protocol_is_refused_on_a_level_that_it_doesnt_take(tiny_model, monkeypatch):
    monkeypatch.setitem(protocols(), "weights", replace(protocols()["weights"], levels=("edges",)))
    with pytest.raises(InputError, match="weights takes edges, not nodes"):
        evaluate(tiny_model, ["L0H0"], protocols="weights")


def test_selecting_all_parses_each_file_once(monkeypatch):
    parsed = []
    load = OmegaConf.load
    monkeypatch.setattr(OmegaConf, "load", lambda file: parsed.append(file) or load(file))
    catalogue._settings_in.cache_clear()
    for _ in range(3):
        assert len(select(defaults_of("all"))) == 19
    assert len(parsed) == len(set(parsed)) == 20
