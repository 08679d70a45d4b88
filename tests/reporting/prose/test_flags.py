"""The page and the terminal group the flags alike, whatever the protocols are called."""

import pytest

from circuiteval.reporting.figures.picture import Passage, Picture, Span
from circuiteval.reporting.html import page
from circuiteval.reporting.prose import run_view
from circuiteval.reporting.terminal.run import print_result
from circuiteval.results import Caveat, Flag, ProtocolInfo, Result, SuggestedRun
from circuiteval.results.setup import Setup
from tests.reporting.helpers import HOSTILE, page_text, stored


def step(protocol, name):
    return SuggestedRun(f"Do {name}", protocol, {}, f"run-{name}")


@pytest.fixture
def views(tmp_path, capsys, monkeypatch):
    """Return a function from protocols' flags to the page's text and the terminal's. `look` has two pictures."""
    pictures = [Picture(f"p{n}", f"Picture-{n}", "", [Passage("", [Span("")])], ("look", n)) for n in (1, 2)]
    monkeypatch.setattr(page, "makers_for", lambda result: [lambda: pictures])
    monkeypatch.setitem(page.TEMPLATES.globals, "methods_of", lambda result: "")

    like = stored().setup

    def of(verbose=False, **flags):
        protocols = {name: ProtocolInfo(name.capitalize(), flagged=each) for name, each in flags.items()}
        result = Result(
            "ok", verdicts=dict.fromkeys(flags, "info"), protocols=protocols, setup=Setup(like.job, like.model)
        )
        page.write_run_page(result, tmp_path)
        print_result(result, verbose)
        return page_text(tmp_path), capsys.readouterr().out

    return of


def in_order(text, *parts):
    return all(text.count(part) == 1 for part in parts) and sorted(parts, key=text.index) == list(parts)


@pytest.mark.slow
def test_a_story_runs_from_the_flag_through_its_pictures_to_the_next_steps(views):
    steps = [step("look", "taken"), step("fix", "fix")]
    scan = [Flag(f"flag-{n}", "Odd", story=f"s:{n}", steps=steps if n == 1 else []) for n in (1, 2)]
    scan.append(Flag("flag-3", "Odd", story="s:3", steps=[step("look", "unfollowed")]))
    look = [Flag("look-2", story="s:2", case=1), Flag("look-1", command="run-again", story="s:1", case=2)]
    probe = [Flag("probe-1", story="s:1", case=1)]
    shown, printed = views(verbose=True, scan=scan, look=look, probe=probe)
    first = ("flag-1", "look-1", "Picture-2", "run-again", "probe-1", "run-fix")
    order = (*first, "flag-2", "look-2", "Picture-1", "Other flags: Scan", "flag-3")
    assert in_order(shown, *order, "run-unfollowed")
    assert in_order(printed, *(part for part in order if "Picture" not in part), "run-unfollowed")
    assert "run-taken" not in shown + printed and "not shown" not in printed

    _, brief = views(scan=scan, look=look, probe=probe)
    assert in_order(brief, *(part for part in first if "Picture" not in part), "not shown: 2 of the kind “Odd”")
    assert "flag-2" not in brief and "Other flags" not in brief


@pytest.mark.slow
def test_a_follow_up_alone_has_its_pictures_and_an_old_one_leaves_them_as_evidence(views):
    shown, _ = views(look=[Flag("look-1", case=1), Flag("look-2", story="of a scan that is gone", case=2)])
    assert in_order(shown, "Findings", "look-1", "Picture-1", "look-2", "Picture-2") and "Evidence" not in shown
    shown, printed = views(scan=[Flag("flag-1", "Odd")], look=[Flag("look-1", command="run-again")])
    order = ("Flags: Scan", "flag-1", "Flags: Look", "look-1", "run-again")
    assert in_order(shown, *order, "Evidence", "Picture-1") and in_order(printed, *order)


@pytest.mark.slow
def test_many_flags_dont_bury_the_reader(views):
    flags = [
        Flag(f"flag-{n}.", "Odd", steps=[step("fix", f"{n}."), SuggestedRun("No command", "fix", {})])
        for n in range(60)
    ]
    shown, printed = views(scan=flags, twin=flags[:1])
    assert in_order(shown, "flag-0.", "run-0.", "run-49.", "other 10 are in result.json") and "flag-50" not in shown
    assert in_order(printed, "flag-0.", "run-0.", "flag-2.", "not shown: 57") and "run-1." not in printed
    assert in_order(views(verbose=True, scan=flags)[1], "flag-59.", "run-59.")
    assert "No command" not in shown + printed


@pytest.mark.slow
def test_a_storys_text_stays_text(views, tmp_path):
    text = " ".join(HOSTILE) + "\x1b[2J"
    scan = [Flag(text, text, story=story, steps=[SuggestedRun(text, "fix", {}, text)]) for story in ("followed", "not")]
    shown, printed = views(scan=scan, look=[Flag(text, command=text, story="followed", case=1)])
    assert "<script>" not in (tmp_path / "report.html").read_text() and HOSTILE[0] in shown
    assert "\x1b" not in shown + printed and "[red]" in printed


def test_a_caveat_that_two_protocols_raise_is_said_once():
    protocols = {name: ProtocolInfo(name.capitalize()) for name in ("scan", "twin")}
    caveats = [Caveat(protocol=name, text="Two facts are unknown.") for name in protocols]
    result = Result("ok", protocols=protocols, caveats=caveats)
    assert run_view.caveats(result) == ["Scan and Twin: Two facts are unknown."]
