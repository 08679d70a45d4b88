"""Which rivals are taken, left out or refused, alone and in a bundle."""

from dataclasses import replace

import pytest

from circuiteval import InputError, evaluate, load_result
from circuiteval.prompts.prompt import fingerprint
from circuiteval.protocols.framework.registry import protocols
from circuiteval.protocols.specificity import rivals
from circuiteval.reporting.prose.methods import methods_of
from tests.command_line import run
from tests.protocols.specificity.two_tasks import judged, members, model, rival, rows

OWN = members("nodes", "a")
THEIRS = members("nodes", "b")
SAME_ANSWER = [row | {"counterfactual": "ba" + row["prompt"][2:]} for row in rows("a")]


def changed(task, **fields):
    return [row | {name: row.get(source) for name, source in fields.items()} for row in rows(task)]


@pytest.mark.parametrize(
    ("circuit", "prompts", "message"),
    [
        (members("edges", "b"), rows("b"), "a circuit of edges, and this one is of nodes"),
        (members("neurons", "b"), rows("b"), "a circuit of neurons, and this one is of nodes"),
        ({"nodes": THEIRS, "model": "EleutherAI/pythia-70m"}, rows("b"), "found in EleutherAI/pythia-70m"),
        ({"scores": {"L0H0": 1.0, "L0H1": 0.5}}, rows("b"), "only ranks"),
        (members("nodes", "ab"), rows("b"), "holds every member of the circuit"),
        (THEIRS, changed("b", counterfactual=None), "no counterfactual"),
        (THEIRS, rows("a")[:20], "is the circuit's own"),
        ({"nodes": THEIRS, "ranked_on": [fingerprint(row["prompt"]) for row in rows("a")]}, rows("a", seed=1), "own"),
        (
            {"nodes": THEIRS, "ranked_on": [fingerprint(row["prompt"]) for row in rows("b")]},
            rows("b"),
            "didn't find it",
        ),
    ],
)
def test_a_named_rival_that_doesnt_suit_is_refused(tmp_path, circuit, prompts, message):
    with pytest.raises(InputError, match=message):
        judged(OWN, rival(tmp_path / "b", circuit, prompts))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "No other task has a built-in circuit of nodes in this model. Run discover"),
        ("greater_then", "Did you mean 'greater_than'"),
        ("greater_than", "found in openai-community/gpt2"),
        ("mine.yaml", "{circuit: FILE, prompts: FILE}"),
        ([{"circuit": "ioi"}], "{circuit: FILE, prompts: FILE}"),
        ([], "at least 1"),
    ],
)
def test_a_bad_list_of_rivals_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        judged(OWN, given)


def test_it_needs_counterfactuals_and_takes_no_other_ablation(tmp_path):
    other = rival(tmp_path / "b", THEIRS, rows("b"))
    with pytest.raises(InputError, match="Specificity needs a counterfactual"):
        judged(OWN, other, prompts=changed("a", counterfactual=None))
    with pytest.raises(InputError, match="always uses counterfactual ablation"):
        evaluate(model("nodes"), OWN, rows("a"), "specificity", "zero", settings={"protocol.rivals": other})


def test_a_task_that_the_model_cant_do_is_left_out(tmp_path):
    unsolved = rival(tmp_path / "unsolved", THEIRS, changed("b", answer="wrong", wrong="answer"))
    done = judged(OWN, [unsolved, rival(tmp_path / "b", THEIRS, rows("b"))])
    assert done.tables["specificity.rivals"]["rival"].tolist() == ["b"]
    assert "The rival unsolved was left out. The model can't do the task" in done.caveats[-1].text
    assert "can't do the task" in judged(OWN, unsolved).metric("SPEC.contrast").note


def test_a_rival_inside_the_circuit_has_no_reverse_contrast(tmp_path):
    done = judged(OWN, rival(tmp_path / "b", members("nodes"), rows("b")))
    assert done.metric("SPEC.contrast").verdict == "pass"
    assert "holds every member of b" in done.metric("SPEC.reverse_contrast").note


def test_a_rival_brings_its_set_up_and_never_the_prompts_that_found_it(tmp_path):
    prompts = rows("b", ending=" pu")
    circuit = {"nodes": THEIRS, "ranked_on": [fingerprint(row["prompt"]) for row in prompts[:8]]}
    hashes = set()
    for setup in ({}, {"bos": False}, {"scoring": "first_token"}):
        done = judged(OWN, rival(tmp_path / "b", circuit | {"setup": setup}, prompts))
        hashes.add(methods_of(done).partition("and 16 prompts (hash ")[2][:8])
    assert len(hashes - {""}) == 3


@pytest.fixture
def in_a_bundle(tmp_path, monkeypatch):
    """Return a function that runs `all`, cut down to faith and specificity, with these rivals as the built-in ones."""
    for name, spec in protocols().items():
        if name not in ("faith", "specificity"):
            monkeypatch.setitem(protocols(), name, replace(spec, bundles=()))

    def run_all(prompts=None, task=None, sets=0, **built_in):
        folders = [rival(tmp_path / name, *each) for name, each in built_in.items()]
        pairs = [rivals.Pair(circuit=f"{each}/circuit.yaml", prompts=f"{each}/held_out.jsonl") for each in folders]
        monkeypatch.setattr(rivals, "_built_in", lambda context: pairs)
        settings = {"circuit.task": task, "baseline.sets": sets}
        return evaluate(model("nodes"), OWN, prompts or rows("a"), "all", "mean", settings=settings)

    return run_all


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({}, "No other task has a built-in circuit"),
        ({"b": (THEIRS, rows("b")), "prompts": SAME_ANSWER}, "LD isn't clearly lower"),
        ({"same": (THEIRS, rows("a"))}, "No other task has a built-in circuit"),
        ({"b": (THEIRS, changed("b", answer="wrong", wrong="answer"))}, "The model can do no task"),
        (
            {"b": (THEIRS, rows("b")), "prompts": changed("a", counterfactual=None)},
            "Specificity needs a counterfactual",
        ),
    ],
)
def test_without_a_default_rival_a_bundle_says_why_the_claim_isnt_tested(in_a_bundle, given, reason):
    done = in_a_bundle(**given)
    assert (done.status, list(done.verdicts), done.claims[-1].outcome) == ("ok", ["faith"], "not_tested")
    assert f"and specific. {reason}" in " ".join(str(done).split())


def test_a_bundle_takes_the_default_rivals_that_suit_whatever_its_ablation(in_a_bundle):
    done = in_a_bundle(b=(THEIRS, rows("b")), unpaired=(THEIRS, changed("b", counterfactual=None)))
    assert (done.verdicts["specificity"], done.setup.prompts.ablation) == ("pass", "mean")
    assert done.metric("SPEC.contrast").value == pytest.approx(0.7, abs=0.02)
    assert "The rival unpaired was left out" in done.caveats[-1].text


def test_a_default_rival_that_holds_the_circuit_keeps_the_claim_open(in_a_bundle):
    claim = in_a_bundle(sets=20, b=(THEIRS, rows("b")), wide=(members("nodes", "ab"), rows("b", seed=1))).claims[-1]
    assert (claim.outcome, claim.next_step) == ("inconclusive", None)
    assert "wide holds every member" in claim.remarks[-1]


def test_a_default_rival_may_be_the_same_task_in_other_words(in_a_bundle):
    given = {"b": (THEIRS, rows("b")), "reworded": (["L2H4"], rows("a", seed=1))}
    claim = in_a_bundle(**given).claims[-1]
    assert claim.outcome == "inconclusive" and "circuit.task" in claim.test.why_uninformative
    assert in_a_bundle(task="mine", **given).claims[-1].outcome == "not_supported"


@pytest.mark.slow
def test_resume_sees_a_rivals_files_and_the_command_line_takes_a_pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rival(tmp_path / "a", OWN, rows("a"))
    setup = ["model=hf", f"model.name={model('nodes')}", "circuit=file", "circuit.path=a/circuit.yaml", "prompts=file"]
    setup += ["prompts.path=a/held_out.jsonl", "baseline.sets=0", "wandb.mode=disabled", "resume=true"]

    def reused(circuit, given):
        rival(tmp_path / "b 1", circuit, rows("b"))
        assert run("+protocol=specificity", *setup, f"protocol.rivals={given}", "hydra.run.dir=out") == 0
        return bool(load_result(tmp_path / "out").protocols["specificity"].reused_from)

    assert not reused(THEIRS, "[b 1]")
    assert reused(THEIRS, "[{circuit:'b 1/circuit.yaml',prompts:'b 1/held_out.jsonl'}]")
    assert not reused(THEIRS[1:], "[b 1]")
