"""The terminal, Python, the page, LaTeX, W&B and `strict` tell the same conclusions, on one screen."""

import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings

from circuiteval import load_result
from circuiteval.cli.status import exit_status
from circuiteval.reporting.latex.escaping import escaped
from circuiteval.reporting.terminal.run import print_result
from circuiteval.reporting.tracking import contents
from circuiteval.reporting.tracking.report_blocks import blocks_of
from circuiteval.results import Caveat, Claim
from circuiteval.results.sweep import Sweep
from tests.command_line import run
from tests.reporting.helpers import page_text, saved, saved_sweep
from tests.results.made_up import THRESHOLDS, figure, figures, result_of, runs

pytestmark = pytest.mark.usefixtures("no_pictures")


def told(text):
    """Return each claim's outcome, as a reader finds it in a view."""
    name = "(?:sufficient|necessary|general|parsimonious|specific)"
    heading = rf"({name}(?:(?:, | and ){name})*): (supported on these templates|supported|not supported|inconclusive)\."
    found = re.findall(heading, " ".join(text.split()), re.IGNORECASE)
    return {each: verdict for names, verdict in found for each in re.findall(name, names.lower())}


@pytest.mark.slow
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(specs=runs())
def test_every_view_has_the_same_claims_and_verdicts(specs, tmp_path_factory, capsys):
    import wandb_workspaces.reports.v2 as reports

    folder = saved(result_of(figures(specs)), tmp_path_factory.mktemp("made_up"))
    result = load_result(folder)
    tested = [claim for claim in result.claims if claim.outcome != "not_tested"]
    assert run("report", folder) == 0
    terminal = capsys.readouterr().out
    latex = result.to_latex()
    lists = [
        each for each in blocks_of(Sweep([result]), 0, reports.Runset()) if isinstance(each, reports.UnorderedList)
    ]
    in_wandb = " ".join(item for each in lists for item in each.items)
    texts = [terminal, str(result), page_text(folder), in_wandb, str(Sweep([result]))]
    for text in [*texts, latex, result._repr_html_()]:
        assert told(text) == {claim.name: claim.verdict for claim in tested}
    for remark in (remark for claim in tested for remark in claim.remarks):
        assert all(remark in " ".join(text.split()) for text in texts)
        assert escaped(remark) in latex

    logged = contents.summary_of(result) | contents.conclusions_of(result)
    assert all(logged[f"claim/{claim.name}"] == claim.outcome for claim in result.claims)
    for name, verdict in result.verdicts.items():
        assert re.search(rf"^{name.upper()}\b\S*( \S+)? +{verdict}\b", terminal, re.MULTILINE)
        assert re.search(rf"{name.upper()}: made up . {verdict}\b", page_text(folder))
        assert rf"\emph{{{name.upper()}}}: {verdict}" in latex
        assert logged[f"verdict/{name}"] == verdict

    shown = re.findall(r"^([A-Z\d]+)[.:].* (pass|fail|inconclusive|undefined)", terminal, re.MULTILINE)
    all_hold = all(verdict == "pass" for name, verdict in shown if name != "A5")
    all_hold &= all(verdict.startswith("supported") for verdict in told(terminal).values())
    assert exit_status([result]) == (0 if all_hold else 3)


def test_strict_asks_for_the_claims_too_and_ignores_what_only_describes():
    def status(faithfulness):
        metrics = [figure("C20.corrupt_restore", 1), figure("C20.live_restore", faithfulness)]
        return exit_status([result_of([*metrics, figure("A5.epistemic_gradient", 0)])])

    assert [status(0.95), status(0.81), status(-0.5)] == [0, 3, 3]


def test_many_caveats_are_counted_and_verbose_prints_them_with_every_metric(capsys):
    result = result_of([figure(metric_id, 0.9) for metric_id in THRESHOLDS])
    result.caveats = [Caveat(None, f"This is caveat {number}.") for number in range(40)]
    print_result(result, verbose=False)
    brief = capsys.readouterr().out
    assert len(brief.splitlines()) <= 42
    assert brief.count("This is caveat") + int(re.search(r"(\d+) more notes", brief)[1]) >= 40 > brief.count("caveat")
    print_result(result, verbose=True)
    whole = capsys.readouterr().out
    assert whole.count("This is caveat") == 40
    assert all(metric_id in whole for metric_id in THRESHOLDS)


def test_a_reason_that_several_claims_and_protocols_share_is_said_once():
    text = str(result_of([figure(metric_id, float("nan")) for metric_id in THRESHOLDS]))
    assert " ".join(text.split()).count("It has no value here.") == 1
    assert set(told(text).values()) == {"inconclusive"}


def earlier():
    """As version 2 stored it: sufficient though it overshoots, and necessary by a figure that is no longer the test."""
    plain = replace(figure("FAITH.normalized", 1.54), passes_at=None, verdict="info")
    result = result_of([replace(figure("FAITH.damage", 1.02), id="FAITH.completeness"), plain])
    result.claims = [Claim(name, "", "supported", ["FAITH.completeness"], []) for name in ("sufficient", "necessary")]
    return result


@pytest.mark.slow
@pytest.mark.parametrize("as_sweep", [False, True])
def test_a_stored_result_keeps_its_claims_and_report_says_what_todays_rules_conclude(as_sweep, tmp_path, capsys):
    folder = saved_sweep(tmp_path, [earlier()]) if as_sweep else saved(earlier(), tmp_path)
    (file,) = folder.rglob("result.json")
    file.write_text(before := file.read_text().replace('"schema_version": 3', '"schema_version": 2'))
    assert run("report", folder) == 0
    for text in (" ".join(capsys.readouterr().out.split()), page_text(folder)):
        assert "Sufficient: supported." in text
        assert re.search(r"today's rules: Sufficient: not supported\. .*154%.* overshoots", text)
        assert "Necessary: not tested, since this result has no FAITH.damage" in text
    assert [claim.outcome for claim in load_result(file).claims] == ["supported"] * 2
    assert file.read_text() == before


def test_a_result_of_today_has_no_such_warning():
    assert "today" not in str(result_of([figure(metric_id, 0.9) for metric_id in THRESHOLDS]))
