"""Single runs from the command line."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from circuiteval import catalogue, load_result
from circuiteval.cli.arguments import parse_arguments
from circuiteval.cli.compose import composed, job_from
from circuiteval.protocols.framework.registry import defaults_of
from circuiteval.runner.selection import select
from tests import tiny
from tests.command_line import run, write_prompts

NEEDED = {"hf": "model.name=x", "inline": "circuit.nodes=[L0H0]"}


@pytest.mark.slow
def test_every_option_composes_and_fits_its_schema():
    # Composing is slow, so each job tries one option of every group.
    options = {group: catalogue.options(group) for group in catalogue.GROUPS}
    for index in range(max(map(len, options.values()))):
        chosen = {group: names[index % len(names)] for group, names in options.items()}
        needed = [f"{group}.path=x" for group, name in chosen.items() if name == "file"]
        needed += [NEEDED[name] for name in chosen.values() if name in NEEDED]
        arguments = parse_arguments([*(f"{group}={name}" for group, name in chosen.items()), *needed])
        config = composed(arguments, arguments.overrides)
        job = job_from(config, config.hydra)
        assert job.choices == chosen
        assert select(job.config.protocol)
        assert job.config.protocol == defaults_of(chosen["protocol"])


@pytest.mark.slow
def test_help_and_config_errors_dont_import_torch():
    commands = [["--help"], ["list"], [], ["+protocol=c20", "sead=1"]]
    code = f"""
import sys
from circuiteval.cli.main import main
sys.stderr = sys.stdout
for argv in {commands}:
    main(argv)
    print("END")
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    *helps, error, _ = done.stdout.split("END\n")
    assert ["c20" in text for text in helps] == [True] * 3
    assert "'seed'" in error


def test_list_has_a_line_for_each_option(capsys):
    assert run("list") == 0
    lines = capsys.readouterr().out.splitlines()
    options = [name for group in catalogue.GROUPS for name in catalogue.options(group)]
    assert [line.split()[0] for line in lines if line.startswith(" ")][: len(options)] == options
    assert all(len(line.split()) > 1 and len(line) <= 100 for line in lines if line.startswith(" "))


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_ranking_becomes_a_circuit_and_is_not_judged_on_its_own_prompts(setup, tmp_path, capsys):
    others = [text for text in setup if not text.startswith("circuit")]
    patching = ["+protocol=patching", "circuit=none", "protocol.mlps=true", *others, "hydra.run.dir=ranked"]
    assert run(*patching) == 0
    best = load_result("ranked").tables["patching.nodes"].set_index("node")["effect"].abs().nlargest(4).index
    assert run(*patching, "resume=true") == 0
    assert load_result("ranked").protocols["patching"].reused_from
    assert Path("ranked/ranking.json").read_text() == Path("ranked/replaced/1/ranking.json").read_text()
    ranked = ["circuit=file", "circuit.path=ranked/ranking.json", *others]
    assert run("+protocol=c20", *ranked, "circuit.top_k=4") == 2
    assert "found on 24 of these 24 prompts" in capsys.readouterr().err
    fresh = write_prompts(tmp_path / "fresh.jsonl", tiny.solved_prompts(seed=5))
    assert run("+protocol=c20", *ranked, f"prompts.path={fresh}") == 2
    assert "circuit.top_k=N" in capsys.readouterr().err
    assert run("+protocol=c20", *ranked, f"prompts.path={fresh}", "circuit.top_k=4", "hydra.run.dir=top") == 0
    assert set(load_result("top").setup.circuit.selection.members) == set(best)
    assert run("+protocol=curve", *ranked, f"prompts.path={fresh}", "hydra.run.dir=curve") == 0
    curve = load_result("curve")
    assert curve.caveats == []
    assert curve.tables["curve.points"].query("fraction == 1")[["nodes", "f"]].values.tolist() == [[15, 1]] * 3
    assert "helpful node scores positive" in curve.setup.circuit.score_convention
