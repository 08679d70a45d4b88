"""`report --latex` and `to_latex`. Only the last test needs LaTeX, and it is skipped without."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from circuiteval import InputError
from circuiteval.reporting.html import page
from circuiteval.reporting.latex.escaping import escaped
from circuiteval.reporting.prose import formatting
from circuiteval.results.folders import move_earlier_run
from circuiteval.results.metric import Metric
from circuiteval.results.sweep import Sweep
from tests import command_line
from tests.reporting.helpers import VERSION_1, VERSION_1_PLOTS, job, recorded, saved, saved_sweep, stored, with_own

AWKWARD = r"\input{x} & 100% _ #1 $^~ <a|b> -- Bogotá λ 日本"


def awkward():
    """Return a result with that text in its circuit's name, its prompt, a metric's id and a note."""
    result = with_own(stored("faith"), custom=[AWKWARD])
    recorded(result, circuit=AWKWARD)
    result.protocols["mine"] = replace(result.protocols["mine"], settings={"prompt": AWKWARD})
    result.metrics.append(Metric("MINE.none", None, None, 24, None, "undefined", note=AWKWARD, protocol="mine"))
    return result


@pytest.fixture(autouse=True)
def no_pictures_on_pages(monkeypatch):
    monkeypatch.setattr(page, "makers_for", lambda result: [])
    monkeypatch.setattr(page, "makers_for_sweep", lambda sweep: [])


def paper(folder):
    assert command_line.run("report", folder, "--latex") == 0
    return {file.name: file.read_bytes() for file in (folder / "paper").iterdir()}


def rows(table):
    return [
        [cell.strip() for cell in row.removesuffix(r"\\").split(" & ")] for row in table.splitlines() if " & " in row
    ]


@pytest.mark.slow
def test_the_released_result_gives_a_table_methods_and_figures(tmp_path):
    files = paper(shutil.copytree(VERSION_1, tmp_path / "run"))
    table = files["verdicts.tex"].decode()
    figures = files["figures.tex"].decode()
    assert table == stored().to_latex()
    assert table.count(r"\toprule") == table.count(r"\bottomrule") == 1
    assert b"We evaluated tiny" in files["methods.tex"]
    included = re.findall(r"\\includegraphics\[.*\]\{(.*)\}", figures)
    assert sorted(included) == [f"{name}.pdf" for name in VERSION_1_PLOTS]
    assert all(files[name].startswith(b"%PDF") and b"/Type3" not in files[name] for name in included)


def test_each_gate_has_its_own_figures_in_its_row():
    result = stored()
    shown = {re.sub(r"\\[a-z]+(\{\})? ?|\\", "", row[0]): row[1:] for row in rows(result.to_latex())}
    for gate in result.gates:
        assert shown[gate.id][3].startswith(gate.verdict)
        assert formatting.value_of(gate).partition("e")[0] in shown[gate.id][0].replace("undefined", "-")
    value, interval, random, verdict = shown["FAITH.faithfulness"]
    assert (value, interval) == ("$0.815$", r"$[0.758,\allowbreak 0.872]$")
    assert verdict == r"pass* \newline $\geq 0.8$"
    assert f"p = {result.metric('FAITH.faithfulness').baseline.p:.3f}" in random


def test_a_table_of_chosen_metrics():
    result = stored("faith")
    result.metrics[0] = replace(result.metrics[0], value=-2.5e-5)
    assert [row[1] for row in rows(result.to_latex([result.metrics[0].id]))] == ["Value", r"$-2.5{\cdot}10^{-5}$"]
    for source in (result, Sweep([job("mean", 0.9)])):
        with pytest.raises(InputError, match=r"FAITH\.faithfulness"):
            source.to_latex(["FAITH.faithfullness"])
        with pytest.raises(InputError, match="must be a list"):
            source.to_latex("FAITH.faithfulness")


def test_scores_have_no_empty_column_and_say_how_many_items_they_are_of():
    result = stored("faith")
    result.metrics = [Metric("MINE.score", 0.5, (0.25, 0.75), 12, note="Of known facts.", protocol="faith")]
    heading, row = rows(result.to_latex())
    assert (heading[1:], row[1]) == (["Value", r"95\% interval"], r"$0.500$ \newline $n = 12$")
    assert "Of known facts." in result.to_latex()


def test_a_long_table_goes_on_in_another():
    table = Sweep([job("mean", 0.9, seed=str(seed)) for seed in range(12)]).to_latex()
    assert table.count(r"\begin{table*}") == 2 and table.count("$0.900$") == 24


@pytest.mark.slow
def test_a_sweep_has_a_row_for_each_setting_and_a_figure_for_each_gate(tmp_path):
    files = paper(saved_sweep(tmp_path))
    by_setting = [(row[0].split()[-1], row[1], row[4][:4]) for row in rows(files["verdicts.tex"].decode())]
    assert by_setting[1:3] == [("mean", "$0.900$", "pass"), ("zero", "$-0.125$", "fail")]
    assert b"We varied the ablation (mean and zero)." in files["methods.tex"]
    assert {"FAITH_faithfulness.pdf", "FAITH_completeness.pdf"} <= set(files)


@pytest.mark.slow
def test_a_sweep_with_a_damaged_job_gives_no_paper(tmp_path, capsys, no_pictures):
    (saved_sweep(tmp_path) / "1/result.json").write_text("{")
    assert command_line.run("report", tmp_path, "--latex") == 2
    assert "would lack the jobs that can't be read" in capsys.readouterr().err
    assert not (tmp_path / "paper").exists()


@pytest.mark.slow
def test_a_file_that_the_user_wrote_or_edited_stays(tmp_path, capsys):
    (saved(stored("faith"), tmp_path) / "paper").mkdir()
    (tmp_path / "paper/gates.pdf").write_text("mine")
    first = paper(tmp_path)
    (tmp_path / "paper/methods.tex").write_text("edited")
    second = paper(tmp_path)
    assert second == first | {
        "methods.tex": b"edited",
        "methods.circuiteval.tex": first["methods.tex"],
        "preview.tex": first["preview.tex"].replace(b"methods.tex", b"methods.circuiteval.tex"),
    }
    assert second["gates.pdf"] == b"mine" and b"{gates.circuiteval.pdf}" in second["figures.tex"]
    assert "The new one is methods.circuiteval.tex" in capsys.readouterr().err

    move_earlier_run(tmp_path)  # as a new run does
    assert sorted(file.name for file in (tmp_path / "paper").iterdir()) == ["gates.pdf", "methods.tex"]


@pytest.mark.parametrize(
    ("text", "source"),
    [
        (r"\input{x} & 100% _", r"\textbackslash{}input\{x\} \& 100\% \_\allowbreak{}"),
        ("^^5c", r"\textasciicircum{}\textasciicircum{}5c"),
        ("a--b\n\n", r"a-{}-b\textbackslash{}n\textbackslash{}n"),
        ("a\u0301 ≥", r"\'{a} \ensuremath{{\geq}}"),
        ("日", r"\unicodetext{日}{[U+65E5]\allowbreak}"),
    ],
)
def test_text_is_escaped(text, source):
    assert escaped(text) == source


@pytest.mark.slow
def test_a_users_text_is_no_command_in_any_file(tmp_path, capsys):
    files = paper(saved(awkward(), tmp_path))
    for name in ("verdicts.tex", "methods.tex"):
        assert escaped(AWKWARD) in files[name].decode()
    assert not [name for name in files if name.endswith(".tex") and rb"\input{x}" in files[name]]
    assert "no font for 2 characters" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="There is no LaTeX.")
def test_awkward_text_compiles_and_prints_as_it_was_written(tmp_path):
    paper(saved(awkward(), tmp_path))
    options = {"cwd": tmp_path / "paper", "capture_output": True, "text": True, "errors": "replace", "timeout": 120}
    done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "preview"], **options)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
    printed = " ".join(subprocess.run(["pdftotext", "preview.pdf", "-"], **options).stdout.split())
    assert r"\input{x} & 100%" in printed and "[U+65E5]" in printed
