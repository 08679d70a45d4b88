from dataclasses import replace

import pandas as pd
import pytest

from circuiteval import compare, load_result
from circuiteval.reporting.figures.makers import makers_for
from circuiteval.reporting.figures.picture import Passage, Picture, Span
from circuiteval.reporting.html import page as pages
from circuiteval.results import Caveat, Flag, Result
from circuiteval.results.setup import JobSetup, Setup
from tests import command_line, tiny
from tests.reporting.helpers import HOSTILE, job, recorded, saved, saved_sweep, stored

pytestmark = pytest.mark.slow

PHONE = 360
DESKTOP = 1280
LONG = "x" * 300


@pytest.fixture
def visit(browser):
    """Return a page opener that fails on a request, an error, a dialog, a broken image or sideways scroll."""
    tab = browser.new_page()
    requests = []
    problems = []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))

    def opened(folder, page="report.html"):
        url = (folder / page).as_uri()
        requests.clear()
        tab.goto(url)
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (DESKTOP, PHONE):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert [each for each in requests if not each.startswith("data:")] == [url]
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth && image.alt)")
        assert tab.locator("script").count() == 0
        assert problems == []
        return tab

    yield opened
    tab.close()


def test_a_run_of_version_1_shows_its_verdicts_and_says_that_its_rules_are_older(visit, tmp_path):
    result = stored()
    command_line.run("report", saved(result, tmp_path / "run"))
    (tmp_path / "run/report.html").rename(tmp_path / "report.html")  # away from its figures
    tab = visit(tmp_path)
    assert [text.split()[0] for text in tab.locator("h2").all_inner_texts()[:3]] == ["Verdicts", "Caveats", "Evidence"]
    assert "today's rules" in tab.locator(".alert").inner_text()
    assert tab.locator("img").count() == len(list((tmp_path / "run/figures").iterdir())) == 9
    for gate in result.gates:
        row = tab.locator("#metrics .metric", has_text=gate.id).inner_text()
        assert f"{gate.value:.3f}" in row
        assert gate.verdict in row
    # A plot's smallest text is 8 points, in a figure 302 points wide.
    assert tab.locator("img").first.bounding_box()["width"] * 8 / 302 > 8.5


def test_a_sweep_shows_each_verdict_under_its_setting(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "makers_for", lambda result: [])
    crashed = Result("error", LONG, setup=Setup(JobSetup.refused({"ablation": "mean_last"}, None)))
    others = [job(name, 0.5) for name in ("resample", "counterfactual")]
    command_line.run("report", saved_sweep(tmp_path, [job("mean", 0.9), job("zero", -0.125), *others, crashed]))
    tab = visit(tmp_path)
    assert tab.locator(".matrix tr").first.locator("th").all_text_contents()[:3] == ["gate", "mean", "zero"]
    assert tab.locator("#verdicts .wide").evaluate("table => table.scrollWidth <= table.clientWidth")
    row = tab.locator(".matrix tr", has_text="FAITH.faithfulness")
    assert "depends on ablation" in row.inner_text()
    cells = [" ".join(text.split()) for text in row.locator("td").all_inner_texts()]
    assert cells[:2] == ["✓ pass 0.900 [0.890, 0.910]", "✗ fail -0.125 [-0.135, -0.115]"]
    assert (cells[4], row.locator("td").last.get_attribute("data-setting")) == ("no result", "mean_last")
    assert "holds in 4, unknown in 1" in tab.locator(".matrix tr", has_text="FAITH.completeness").inner_text()
    assert "-1.025" in tab.locator("#differences tr", has_text="FAITH.faithfulness").first.inner_text()
    tab.get_by_text("Job 1").click()
    assert "zero ablation" in tab.locator(".facts").inner_text()


def test_a_run_leads_with_its_claims_and_two_runs_get_a_page_of_differences(visit, tiny_model, tmp_path):
    setup = command_line.setup(tiny_model, tmp_path)
    command_line.write_prompts(tmp_path / "prompts.jsonl", tiny.solved_prompts(n=30, lengths=range(4, 10)))
    only = "protocol.only=[faith,d07]"
    folder = tmp_path / "run"
    assert command_line.run("+protocol=all", only, *setup, "protocol.d07.threshold=9", f"hydra.run.dir={folder}") == 0
    result = load_result(folder)
    tab = visit(folder)
    claims = " ".join(tab.locator(".claim p").all_inner_texts())
    assert all(claim.remarks[0] in claims for claim in result.claims if claim.test)
    tab.set_viewport_size({"width": DESKTOP, "height": 800})
    for place in ("#summary", "figure"):
        box = tab.locator(place).first.bounding_box()
        assert box["y"] + box["height"] < 800
    low, high = result.metric("FAITH.normalized").ci_templates
    assert (
        f"templates [{low:.3f}, {high:.3f}]" in tab.locator(".metric", has_text="FAITH.normalized").first.inner_text()
    )
    assert "4 of 4 layer-matched random sets pass too" in tab.locator(".uninformative").last.inner_text()
    assert "a random set passes" in tab.locator("#verdicts").inner_text()

    recorded(result, circuit=HOSTILE[0])
    compare(result, stored(), output=tmp_path)
    tab = visit(tmp_path, "compare.html")
    assert HOSTILE[0] in tab.locator("main").inner_text()
    assert (
        f"{result.metric('FAITH.completeness').value:.3f}"
        in tab.locator("#gates tr", has_text="completeness").inner_text()
    )


def test_hostile_prompts_and_roles_stay_text(visit, hostile_run):
    tab = visit(hostile_run)
    prompts = tab.locator(".prompt").all_inner_texts()
    assert all(any(prompt.startswith(text) for prompt in prompts) for text in HOSTILE)
    tab.goto((hostile_run / "figures/restoration.svg").as_uri())
    labels = tab.locator("text").all_text_contents()
    assert all(any(label.startswith(text[:19]) for label in labels) for text in HOSTILE)
    assert tab.locator("script").count() == 0


def test_hostile_text_stays_text_in_every_other_place(visit, tmp_path, monkeypatch):
    text = " ".join([*HOSTILE, '"><img src=https://example.invalid/x>', LONG, "\x00\u202e日本語"])
    shown = text.replace("\x00", r"\x00").replace("\u202e", r"\u202e")
    result = stored("ri3b")
    result.status = "error"
    result.error = text
    result.caveats = [Caveat(None, text)]
    result.protocols["ri3b"] = replace(result.protocols["ri3b"], flagged=[Flag(text)], method=text)
    recorded(result, command=text, circuit='<img src="x">', overrides={"circuit.path": text})
    result.tables["ri3b.categories"]["category"] = pd.Series([*HOSTILE, "\x00日本語", LONG])
    marked = Picture("reply", text, text, [Passage(text, [Span(text, "bad", text), Span(text)])])
    monkeypatch.setattr(pages, "makers_for", lambda result: [*makers_for(result), lambda: [marked]])
    command_line.run("report", saved_sweep(tmp_path, [result, job("mean", 0.9)]))

    tab = visit(tmp_path / "0")
    assert tab.locator("h1").inner_text().startswith('The circuit “<img src="x">”')
    for place in (".alert", ".remarks li", "mark", ".passage small", "h4", "#methods", "pre"):
        found = tab.locator(place).all_text_contents()
        assert found
        assert all(shown in each for each in found), place
    assert tab.locator("img").count() == 3
    assert shown in visit(tmp_path).locator(".matrix").text_content()


def test_a_found_circuit_shows_its_picture_curve_stability_and_next_command(visit, tiny_model, tmp_path):
    setup = [word for word in command_line.setup(tiny_model, tmp_path) if not word.startswith("circuit")]
    setup += ["protocol.training_steps=10"]
    assert command_line.run("+protocol=discover", *setup, f"hydra.run.dir={tmp_path / 'run'}") == 0
    tab = visit(tmp_path / "run")
    assert tab.locator("h3").all_inner_texts() == [
        "Faithfulness by circuit size",
        "How the circuit works",
        "The circuit",
        "Stability of the members",
        "KL by circuit size",
    ]
    assert "held_out.jsonl" in tab.locator("pre").first.inner_text()
    assert "+protocol=explain" in tab.locator("pre").nth(1).inner_text()
    assert "Groups of nodes that act alike" in tab.locator("h2").all_inner_texts()
    assert tab.locator("#verdicts tr", has_text="DISCOVER.stability").count() == 1
