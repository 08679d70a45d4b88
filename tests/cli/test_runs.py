"""Single runs from the command line."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from circuiteval import catalogue, load_result
from circuiteval.cli.arguments import parse_arguments
from circuiteval.cli.compose import composed, job_from
from circuiteval.protocols.faithfulness import c21_output_variants as c21
from circuiteval.protocols.framework.registry import defaults_of
from circuiteval.runner.selection import select
from tests import tiny
from tests.command_line import run, write_prompts
from tests.engine.helpers import UNFITTED

FIFTEEN = ["d01", "c20", "c21", "c22", "d04", "d05", "d06", "d07", "d08", "d09", "cm1", "cm2", "a5", "e6b", "ri3b"]
NEEDED = {"hf": "model.name=x", "inline": "circuit.nodes=[L0H0]"}


@pytest.mark.parametrize("group", catalogue.GROUPS)
def test_every_option_composes_and_fits_its_schema(group):
    for name in catalogue.options(group):
        needed = [f"{group}.path=x"] if name == "file" else [NEEDED[name]] if name in NEEDED else []
        arguments = parse_arguments(["+protocol=c20", f"{group}={name}", *needed])
        config = composed(arguments, arguments.overrides)
        job = job_from(config, config.hydra)
        assert job.choices[group] == name
        assert select(job.config.protocol)
        if group == "protocol":
            assert job.config.protocol == defaults_of(name)


@pytest.mark.parametrize("argv", [["--help"], ["list"], [], ["+protocol=c20", "sead=1"]])
def test_help_and_config_errors_dont_import_torch(argv):
    code = f"import sys; from circuiteval.cli.main import main; main({argv}); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "c20" in done.stdout or "'seed'" in done.stderr


def test_list_has_a_line_for_each_option(capsys):
    assert run("list") == 0
    lines = capsys.readouterr().out.splitlines()
    options = [name for group in catalogue.GROUPS for name in catalogue.options(group)]
    assert [line.split()[0] for line in lines if line.startswith(" ")][: len(options)] == options
    assert all(len(line.split()) > 1 and len(line) <= 100 for line in lines if line.startswith(" "))


def test_a_run_stores_its_result_and_the_command_that_repeats_it(setup, capsys):
    assert run("protocol=c20", "+ablation=zero", *setup) == 0
    printed = capsys.readouterr()
    (folder,) = Path("outputs").iterdir()
    *table, last = printed.out.splitlines()
    assert max(map(len, table)) <= 100
    assert last == f"Output: {folder.resolve()}"
    assert "C20.corrupt_restore" in printed.out
    assert [line for line in printed.err.splitlines() if not line.startswith("Loading")] == []

    record = json.loads((folder / "result.json").read_text())
    assert (record["schema_version"], record["status"], record["error"]) == (3, "ok", None)
    assert record["choices"] == {
        "model": "hf",
        "circuit": "inline",
        "protocol": "c20",
        "ablation": "zero",
        "prompts": "file",
    }
    assert record["metrics"][0]["baseline"]["sets"] == 20
    assert (record["provenance"]["engine"], record["provenance"]["reference"]) == ("fast", "none")
    assert len(pd.read_csv(folder / "tables" / "c20.prompts.csv")) == 24

    assert run(*shlex.split(record["provenance"]["command"])[3:], "hydra.run.dir=again") == 0
    assert load_result("again").metrics == load_result(folder).metrics


def small(tmp_path):
    """Overrides that let every protocol of `all` work, quickly, with the tiny model's tokenizer."""
    tasks = [write_prompts(tmp_path / f"task{n}.jsonl", tiny.prompts(8, lengths=(n,))) for n in (3, 4, 6, 7)]
    solved = tiny.solved_prompts(n=40)
    mixed = [replace(p, answer=p.wrong, wrong=p.answer) if p.row % 5 == 0 else p for p in solved]
    (tmp_path / "lines.txt").write_text("\n".join(f"ba {word} ko." for word in tiny.WORDS[:12]))
    (tmp_path / "groups.yaml").write_text("one: [ba be, ba bi]\ntwo: [ba da, ba de]")
    shared = [
        f"prompts.path={write_prompts(tmp_path / 'mixed.jsonl', mixed)}",
        "baseline.prompts=10",
        "baseline.sets=3",
    ]
    own = {
        "e6b": [f"tasks=[{','.join(map(str, tasks))}]"],
        "d09": ["min_per_class=5"],
        "cm1": ["corpus=lines.txt", "features=groups.yaml"],
        "a5": ["statements=lines.txt"],
        "ri3b": ["categories=groups.yaml"],
    }
    return shared, own


def test_all_gives_what_each_protocol_gives_alone(setup, tmp_path):
    shared, own = small(tmp_path)
    inside = [f"protocol.{name}.{setting}" for name, settings in own.items() for setting in settings]
    assert run("+protocol=all", *setup, *shared, *inside, "protocol.c20.threshold=-9", "hydra.run.dir=all") == 0
    whole = load_result("all")
    assert set(whole.verdicts) == {*FIFTEEN, "faith", "patching", "weights"}
    assert len(whole.patterns) == 6
    assert (whole.metric("C20.corrupt_restore").threshold, whole.verdicts["c20"]) == (">= -9", "inconclusive")
    for name in FIFTEEN:
        settings = [f"protocol.{setting}" for setting in own.get(name, [])]
        assert run(f"+protocol={name}", *setup, *shared, *settings, f"hydra.run.dir={name}") == 0
        for metric in load_result(name).metrics:
            assert metric.value == pytest.approx(whole.metric(metric.id).value, abs=1e-3), metric.id
            assert metric.value is not None or metric.note


@pytest.mark.parametrize("ablation", [method for method in UNFITTED if method != "mean"])
def test_the_protocols_run_under_every_ablation(setup, tmp_path, ablation):
    shared, own = small(tmp_path)
    inside = [f"protocol.{name}.{own[name][0]}" for name in ("e6b", "d09")]
    assert run("+protocol=ablated", f"ablation={ablation}", *setup, *shared, *inside, "hydra.run.dir=out") == 0
    result = load_result("out")
    assert result.provenance["ablation"] == ablation
    judged = {"pass", "fail", "inconclusive"}
    assert {result.verdicts[name] for name in ("faith", "c20", "d04", "d06", "cm2", "e6b")} <= judged


def test_one_protocols_crash_doesnt_lose_the_others(setup, monkeypatch, capsys):
    monkeypatch.setattr(c21, "spread", lambda *arguments: 1 / 0)
    assert run("+protocol=all", "protocol.only=[c20,c21,d04]", *setup, "hydra.run.dir=out") == 1
    result = load_result("out")
    assert (result.status, result.verdicts["c21"]) == ("error", "undefined")
    assert {result.verdicts["c20"], result.verdicts["d04"]} <= {"pass", "fail"}
    assert "c21: ZeroDivisionError" in capsys.readouterr().err
    assert "1 / 0" in Path("out/traceback.txt").read_text()


def test_strict_exits_3_for_a_gate_that_doesnt_pass_but_not_for_e6b(setup, tmp_path):
    assert run("+protocol=c20", "protocol.threshold=99", *setup) == 0
    assert run("+protocol=c20", "protocol.threshold=99", "strict=true", *setup) == 3
    assert run("+protocol=c22", "strict=true", *setup) == 0
    tasks = f"protocol.{small(tmp_path)[1]['e6b'][0]}"
    assert run("+protocol=e6b", tasks, "protocol.threshold=5", "strict=true", *setup, "hydra.run.dir=out") == 0
    assert load_result("out").metric("E6b.tasks_above_baseline").verdict == "fail"


def test_a_folder_that_is_used_again_keeps_what_it_held(setup):
    assert run("+protocol=c20", *setup, "hydra.run.dir=out") == 0
    first = load_result("out")
    assert run("+protocol=c20", *setup, "circuit.nodes=[L9H9]", "hydra.run.dir=out") == 2
    assert load_result("out").status == "invalid"
    assert load_result("out/replaced/1").metrics == first.metrics


def test_check_shows_tokens_and_positions(setup, no_weights, capsys):
    assert run("check", *setup, "circuit.at=[X+1]") == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    first = tiny.solved_prompts()[0]
    index = first.positions["X"] // 3 + 1
    assert next(line for line in lines if line[-1:] == ["X"])[:3] == [
        str(index),
        "'",
        first.text.split()[index - 1] + "'",
    ]
    assert not Path("outputs").exists()


def test_a_users_config_folder(setup, tmp_path, capsys):
    (tmp_path / "mine" / "circuit").mkdir(parents=True)
    for name in ("own", "ioi"):
        (tmp_path / "mine" / "circuit" / f"{name}.yaml").write_text(
            "roles:\n  ${oc.env:HOME}: {nodes: [L1H1], at: [END]}"
        )
    others = [text for text in setup if not text.startswith("circuit")]
    assert run("--config-dir", "mine", "+protocol=c20", "circuit=own", *others, "hydra.run.dir=out") == 0
    assert load_result("out").tables["c20.nodes"]["role"].tolist() == ["${oc.env:HOME}"]
    assert "shadows the built-in circuit 'ioi'" in capsys.readouterr().err
    assert run("--config-dir", "mine", "+protocol=c20", "circuit=ioi", *others) == 2


def test_a_ranking_becomes_a_circuit_and_is_not_judged_on_its_own_prompts(setup, tmp_path, capsys):
    others = [text for text in setup if not text.startswith("circuit")]
    assert run("+protocol=patching", "circuit=none", "protocol.mlps=true", *others, "hydra.run.dir=ranked") == 0
    best = load_result("ranked").tables["patching.nodes"].set_index("node")["effect"].abs().nlargest(4).index
    again = ["+protocol=patching", "circuit=none", "protocol.mlps=true", *others, "resume=true", "hydra.run.dir=ranked"]
    assert run(*again) == 0
    assert load_result("ranked").protocols["patching"].reused_from
    assert Path("ranked/ranking.json").read_text() == Path("ranked/replaced/1/ranking.json").read_text()
    ranked = ["circuit=file", "circuit.path=ranked/ranking.json", *others]
    assert run("+protocol=c20", *ranked, "circuit.top_k=4") == 2
    assert "found on 24 of these 24 prompts" in capsys.readouterr().err
    fresh = write_prompts(tmp_path / "fresh.jsonl", tiny.solved_prompts(seed=5))
    assert run("+protocol=c20", *ranked, f"prompts.path={fresh}") == 2
    assert "circuit.top_k=N" in capsys.readouterr().err
    assert run("+protocol=c20", *ranked, f"prompts.path={fresh}", "circuit.top_k=4", "hydra.run.dir=top") == 0
    assert set(load_result("top").provenance["circuit_nodes"]) == set(best)
    assert run("+protocol=curve", *ranked, f"prompts.path={fresh}", "hydra.run.dir=curve") == 0
    curve = load_result("curve")
    assert curve.caveats == []
    assert curve.tables["curve.points"].query("fraction == 1")[["nodes", "f"]].values.tolist() == [[15, 1]] * 3
    assert "helpful node scores positive" in curve.provenance["score_convention"]
