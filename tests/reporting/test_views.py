"""`print`, `repr`, `plot` and the names that they use."""

from io import BytesIO

import matplotlib
import pytest
from rich.cells import cell_len

from circuiteval import InputError
from circuiteval.reporting.prose.run_view import subject
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep
from tests.reporting.helpers import job, recorded, stored, with_own


def on_screen(shown):
    lines = str(shown).splitlines()
    assert len(lines) <= 45 and max(map(cell_len, lines)) <= 100
    assert cell_len(repr(shown)) <= 100 and "\n" not in repr(shown)
    return " ".join(" ".join(lines).split())


def test_a_result_prints_on_one_screen_and_says_where_the_rest_is():
    result = with_own(stored())
    text = on_screen(result)
    gate = result.metric("FAITH.completeness")
    assert f"FAITH.completeness fail {gate.value:.3f} [{gate.ci[0]:.3f}, {gate.ci[1]:.3f}]" in text
    assert all(metric.id in text for metric in result.metrics[-6:])
    assert f".to_frame() has all {len(result.metrics)} metrics" in text
    assert on_screen(Result("invalid", "No.")) == "A run in a model This run didn't finish. No."


def test_a_crowded_result_keeps_its_gates_and_normalized_metrics():
    result = with_own(stored(), [f"m{i}" for i in range(12)] + ["日本語" * 40])
    result.status = "error"
    result.error = "\x1b[2J<b>" + "日本語\n" * 500
    text = on_screen(result)
    assert all(gate.id.partition(".")[0] in text for gate in result.gates)
    assert "CUSTOM.m11.normalized" in text and "CUSTOM.m11.empty" not in text
    assert "\x1b" not in text and "&lt;b&gt;" in result._repr_html_()


def test_a_sweep_prints_each_setting_and_gives_its_jobs():
    jobs = [with_own(job(name, value, seed=seed)) for name, value in (("mean", 0.9), ("zero", -0.125)) for seed in "01"]
    sweep = Sweep(jobs)
    assert "FAITH.faithfulness 0.900 pass 0.900 pass -0.125 fail -0.125 fail" in on_screen(sweep)
    assert "CUSTOM.margin.knockout" in on_screen(sweep) and "MINE.score" in sweep._repr_html_()
    assert all(a is b for a, b in zip(sweep, jobs, strict=True))
    assert sweep[3] is sweep["zero", 1] is sweep["ablation=zero seed=1"] is sweep["seed=1", "zero"] is jobs[3]
    for vague, count in (("zero", 2), ("resample", 0)):
        with pytest.raises(InputError, match=f"fits {count} jobs"):
            sweep[vague]
    assert "first 5 of 30 settings" in on_screen(Sweep([job("mean", 0.9, path="x" * i) for i in range(30)]))


@pytest.mark.slow
def test_figures_save_under_the_callers_settings_and_leave_them_alone():
    result = with_own(stored("ri3b"))
    result.tables["ri3b.categories"].loc[3, "category"] = r"$\nope{$"
    with matplotlib.rc_context({"text.usetex": True, "pdf.fonttype": 3}):
        before = dict(dict.items(matplotlib.rcParams))  # rcParams' own `items` would choose a backend
        figures = result.plot()
        saved = BytesIO()
        figures["categories"].savefig(saved, format="pdf")
        assert dict(dict.items(matplotlib.rcParams)) == before
    assert list(figures) == ["gates", "custom", "circuit", "categories"]
    assert b"/FontFile2" in saved.getvalue() and b"/Type3" not in saved.getvalue()
    assert figures["gates"]._repr_png_()[0].startswith(b"\x89PNG")
    of_sweep = Sweep([job("mean", 0.9), job("zero", 0.1)]).plot()
    assert list(of_sweep) == ["FAITH.faithfulness", "FAITH.completeness"]
    assert of_sweep._repr_html_().count("data:image/png") == 2


def test_a_title_names_the_circuit_the_task_and_the_model_however_they_were_given():
    result = stored("faith")
    assert subject(result) == "The circuit of L0H1, L1H2 and L2H0 on prompts.jsonl in tiny"
    recorded(result, task="ioi", circuit_nodes={f"L0H{head}": [] for head in range(4)})
    result.config["prompts"]["path"] = None
    result.choices |= {"model": "loaded", "prompts": "inline"}
    assert subject(result) == "The circuit of 4 heads on 24 given prompts in tiny"
    recorded(result, circuit="mine").choices["prompts"] = "ioi"
    assert subject(result) == "The circuit “mine” on the ioi task in tiny"
    result.config["circuit"]["path"] = "a/b.yaml"
    unread = Result("invalid", choices={"circuit": "file", "model": "gpt2"}, config=result.config)
    assert subject(unread) == "The circuit “b” in gpt2"


def test_a_file_that_is_only_called_circuit_doesnt_name_its_circuit():
    result = recorded(stored("faith"), circuit="circuit")
    result.config["circuit"]["path"] = "found/circuit.yaml"
    assert subject(result) == "The circuit of L0H1, L1H2 and L2H0 on prompts.jsonl in tiny"


def test_a_sweep_labels_its_circuits_by_name():
    def given(nodes, hashed):
        result = job("mean", 0.9, circuit="inline")
        return recorded(result, circuit_nodes={node: [] for node in nodes}, circuit_hash=hashed)

    heads = [f"L{layer}H{head}" for layer in range(2) for head in range(4)]
    sweep = Sweep([given(["L0H1"], "aaaaaa"), given(heads[:4], "bbbbbb"), given(heads[4:], "cccccc")])
    assert sweep.settings == [("L0H1",), ("4 heads #bbbbbb",), ("4 heads #cccccc",)]
    assert "inline" not in f"{sweep} {sweep.to_latex()}"
