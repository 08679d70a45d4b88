"""Bad input exits 2 with one message that names the cause, before any weights load."""

from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests import tiny
from tests.command_line import run, write_prompts


def refusal(capsys, *arguments):
    assert run(*arguments) == 2
    (line,) = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("Loading")]
    assert line.startswith("Error: ")
    return line


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["+protcol=c20"], "Did you mean 'protocol'?"),
        (["protocol=c200"], "Did you mean 'c20'?"),
        (["ablation=zer"], "Did you mean 'zero'?"),
        (["baseline.set=3"], "Did you mean 'baseline.sets'?"),
        (["+model.dtyp=float16"], "Did you mean 'model.dtype'?"),
        (["protocol.treshold=1"], "Did you mean 'protocol.threshold'?"),
        (["+protocol=all", "protocol.only=[fait]"], "Did you mean 'faith'?"),
        (["+protocol=all", "protocol.c20.treshold=1"], "Did you mean 'protocol.c20.threshold'?"),
        (["+protocol=all", "protocol.threshold=1"], "Did you mean 'protocol."),
        (["seed=true"], "seed=True"),
        (["baseline.sets=-1"], "greater than or equal to 0"),
        (["engine=quick"], "'auto', 'fast' or 'hooks'"),
        (["ablation=mean,zero"], "Add -m"),
        (["-m", "seed=1,x"], "seed='x'"),
        (["--fast"], "--fast"),
        (["seed"], "KEY=VALUE"),
        (["circuit.nodes=[L0H0"], "Can't read the override"),
        (["circuit.nodes=[L0H4]"], "heads 0 to 3"),
        (["circuit.nodes=[L3H0]"], "layers 0 to 2"),
        (["circuit.nodes=[1.1]"], "L10H10"),
        (["circuit=ioi"], "has its own nodes"),
        (["circuit=file"], "circuit.path needs a value"),
        (["circuit.model=openai-community/gpt2"], "was found in openai-community/gpt2"),
        (["circuit.at=[S2]"], "position 'S2', which prompt row 1 lacks"),
        (["circuit.at=[END+1]"], "outside prompt row 1"),
        (["circuit.universe=mlps"], "Choose from: auto, heads, heads_and_mlps"),
        (["circuit.universe=heads", "circuit.nodes=[L0H0,M1]"], "names M1, but in the universe `heads`"),
        (["ablation.name=zer"], "Did you mean 'zero'?"),
        (["ablation.nam=zero"], "Did you mean 'ablation.name'?"),
        (["circuit.helpful=negatve"], "'positive' or 'negative'"),
        (["prompts.on_invalid=skip"], "'error' or 'drop'"),
        (["circuit.top_k=2"], "needs scores"),
        (["+protocol=curve"], "needs a ranked circuit"),
        (["prompts.path=nowhere.jsonl"], "nowhere.jsonl"),
        (["prompts.n=99"], "24 usable rows"),
        (["model.name=./no/such/model"], "Can't load the model"),
    ],
)
@pytest.mark.slow
def test_a_bad_override(setup, no_weights, capsys, overrides, words):
    assert words in refusal(capsys, "+protocol=c20", *setup, *overrides)


@pytest.mark.parametrize(
    "change",
    [
        lambda prompt: replace(prompt, answer=(f"{prompt.wrong[0]} ko",)),
        lambda prompt: replace(prompt, answer=prompt.wrong),
        lambda prompt: replace(prompt, counterfactual=None),
    ],
)
@pytest.mark.slow
def test_a_bad_row_is_named_or_dropped(setup, capsys, change):
    prompts = tiny.solved_prompts()
    prompts[6] = change(prompts[6])
    write_prompts(Path("prompts.jsonl"), prompts)
    assert "row 7" in refusal(capsys, "+protocol=c20", *setup).lower()
    assert run("+protocol=c20", *setup, "prompts.on_invalid=drop", "hydra.run.dir=out") == 0
    assert '"prompts_dropped": 1' in Path("out/result.json").read_text()


@pytest.mark.parametrize("content", [b"nodes: [L0H0", "nodes: [L0H0]".encode("utf-16")])
def test_a_broken_file_in_the_config_folder(setup, capsys, content):
    Path("mine/circuit").mkdir(parents=True)
    Path("mine/circuit/own.yaml").write_bytes(content)
    assert "can't be composed" in refusal(capsys, "--config-dir=mine", "+protocol=c20", *setup, "circuit=own")


@pytest.mark.parametrize(
    "given",
    [
        ["+protocol=c20"],
        ["+protocol=c20", "engine=hooks"],
        ["+protocol=ri3b", "engine=hooks"],
        ["+protocol=weights", "engine=hooks"],
        ["+protocol=logit_lens", "protocol.prompt=ba", "engine=hooks"],
    ],
)
@pytest.mark.slow
def test_an_overflow_exits_with_2_wherever_it_shows(setup, tmp_path, capsys, given):
    file = tiny.save_model(tmp_path / "broken") / "model.safetensors"
    weights = load_file(file)
    weights["transformer.h.1.attn.c_proj.weight"][0, 0] = float("inf")
    save_file(weights, file)
    capsys.readouterr()
    if "+protocol=logit_lens" in given:
        setup = [text for text in setup if not text.startswith(("circuit", "prompts"))]
    assert "isn't finite" in refusal(capsys, *setup, *given, "model.name=broken")


@pytest.mark.slow
def test_a_checkpoint_with_weights_missing_isnt_filled_at_random(setup, tmp_path, capsys):
    file = tiny.save_model(tmp_path / "partial") / "model.safetensors"
    save_file({name: weight for name, weight in load_file(file).items() if "h.1.mlp" not in name}, file)
    capsys.readouterr()
    assert "lacks weights" in refusal(
        capsys, "+protocol=all", *setup, "model.name=partial", "protocol.only=[c20,faith]"
    )
