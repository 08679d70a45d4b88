"""What a run says of its claims at the terminal, and the command that it offers for an open one."""

import shlex

import pytest

from circuiteval import InputError, load_result
from tests.command_line import run

pytestmark = pytest.mark.slow


def test_the_empty_circuit_doesnt_pass_strict_though_it_passes_the_gate(setup):
    empty = ["circuit.nodes=[]", "protocol.threshold=9", "strict=true"]
    assert run("+protocol=d07", *setup, *empty, "hydra.run.dir=out") == 3
    assert load_result("out").metric("D07.generalization_gap").verdict == "pass"


@pytest.mark.parametrize(("protocol", "most"), [("c20", 30), ("all", 45)])
def test_a_run_fits_on_one_screen(setup, capsys, protocol, most):
    assert run(f"+protocol={protocol}", *setup, "hydra.run.dir=out") == 0
    printed = capsys.readouterr()
    lines = (printed.err + printed.out).splitlines()
    assert len(lines) <= most
    result = load_result("out")
    for name, verdict in result.verdicts.items():
        label = result.protocols[name].title.partition(":")[0]
        assert verdict == "info" or any(line.startswith(label) and f"  {verdict}" in line for line in lines)


def test_a_protocol_that_runs_alone_shows_each_gate_with_its_own_verdict(setup, capsys):
    gates = ["protocol.faithfulness=-9", "protocol.overshoot=9", "protocol.completeness=9", "baseline.sets=0"]
    assert run("+protocol=faith", *setup, *gates) == 0
    printed = capsys.readouterr().out
    verdicts = dict(line.split()[:2] for line in printed.splitlines() if line.startswith("FAITH."))
    assert verdicts == {"FAITH.normalized": "inconclusive", "FAITH.damage": "fail"}
    assert "FAITH as a whole: fail." in printed


def test_the_command_of_an_inconclusive_claim_runs_and_ends_that_doubt(setup, capsys):
    loose = ["protocol.faithfulness=-9", "protocol.overshoot=9"]
    assert run("+protocol=faith", *setup, *loose, "baseline.sets=0", "hydra.run.dir=first") == 0
    claim = load_result("first").claims[0]
    assert (claim.outcome, claim.doubts) == ("inconclusive", ["few_sets"])
    assert f"  {claim.next_step.command}\n" in capsys.readouterr().out
    assert run(*shlex.split(claim.next_step.command)[3:], "hydra.run.dir=second") == 0
    again = load_result("second").claims[0]
    assert (again.test.value, again.test.baseline.sets) == (claim.test.value, 20)
    assert "few_sets" not in again.doubts


def test_a_sweep_offers_each_command_once(setup, capsys):
    loose = ["protocol.faithfulness=-9", "protocol.overshoot=9", "protocol.completeness=-9", "baseline.sets=0"]
    assert run("-m", "+protocol=faith", *setup, *loose, "ablation=mean,zero", "hydra.sweep.dir=out") == 0
    printed = capsys.readouterr().out
    offered = [claim.next_step.command for each in load_result("out") for claim in each.claims if claim.next_step]
    assert len(set(offered)) < len(offered) and all(printed.count(f"{command}\n") == 1 for command in offered)


def test_a_refusal_inside_a_protocol_is_printed_once(setup, capsys, monkeypatch):
    def refuse(*arguments, **options):
        raise InputError("This is the cause.")

    monkeypatch.setattr("circuiteval.protocols.framework.context.RunContext.compare", refuse)
    for sweep in ([], ["-m", "seed=0,1"]):
        assert run("+protocol=faith", *setup, *sweep) == 2
        printed = capsys.readouterr()
        assert " ".join((printed.out + printed.err).split()).count("This is the cause.") == 1
