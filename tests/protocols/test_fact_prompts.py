"""`prompts=facts`."""

from itertools import product

import pytest
import torch

from circuiteval import InputError, load_result
from tests import command_line, tiny
from tests.protocols.evals.helpers import run, write_rows

pytestmark = pytest.mark.slow

TEMPLATES = ("ba ko {} li", "du ne {} ko")
CIRCUIT = {"nodes": ["L0H1", "L1H2"], "at": ["SUBJECT", "END"]}


@pytest.fixture(scope="module")
def rows():
    """The last is one that the model isn't taught."""
    shared = {"domain": "Towns", "prompt": TEMPLATES[0], "paraphrases": [TEMPLATES[1], "no subject here"]}
    taught = [{"subject": f"mu {word}", "answer": tiny.WORDS[i % 9]} for i, word in enumerate(tiny.WORDS[-12:])]
    return [shared | row for row in [*taught, {"subject": "pu pu", "answer": "zzz"}]]


@pytest.fixture(scope="module")
def tiny_model(rows, tmp_path_factory):
    """It was taught twelve facts in the first template, and three of them in the second too."""
    pairs = [*product(TEMPLATES[:1], rows[:12]), *product(TEMPLATES[1:], rows[:3])]
    texts = [f"{template.format(row['subject'])} {row['answer']}." for template, row in pairs]
    model = tiny.hf_model("gpt2")
    tokens = torch.tensor(list(map(tiny.tokenizer().encode, texts)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(80):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    folder = tmp_path_factory.mktemp("taught")
    model.save_pretrained(folder)
    tiny.hf_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def facts(rows, tmp_path_factory):
    others = [{"domain": "towns", "prompt": "mu mu", "answer": "li"}, rows[0] | {"domain": "rivers", "subject": "to"}]
    return write_rows(tmp_path_factory.mktemp("facts") / "facts.jsonl", [*rows, *others])


@pytest.fixture(scope="module")
def scan(tiny_model, rows):
    return run(tiny_model, "consistency", settings={"protocol.facts": rows}).tables["consistency.phrasings"]


def on_facts(model, path, protocols="faith", **settings):
    own = {"prompts.path": path, "prompts.domain": "towns", "baseline.sets": 1}
    return run(model, protocols, settings=own | settings, circuit=CIRCUIT, prompts="facts")


def test_the_prompts_are_the_phrasings_that_the_scan_finds_right(tiny_model, facts, rows, scan, tmp_path):
    result = on_facts(tiny_model, facts)
    (table,) = (table for name, table in result.tables.items() if name.endswith(".prompts"))
    direct = table[table["template"] == TEMPLATES[0]]
    assert (
        sorted(direct["prompt"]) == sorted(scan.query("right and template == 'direct'")["prompt"]) and len(direct) == 12
    )
    assert set(table["prompt"]) <= set(scan.query("right")["prompt"])
    assert dict(zip(direct["prompt"], direct["answer"], strict=True)) == {
        TEMPLATES[0].format(row["subject"]): f" {row['answer']}" for row in rows[:12]
    }
    caveats = " ".join(caveat.text for caveat in result.caveats)
    assert "1 of the 14 facts lack a subject" in caveats
    assert "39 phrasings of 13 facts, 26 name their" in result.method_notes[0].text
    assert on_facts(tiny_model, write_rows(tmp_path / "back.jsonl", rows[::-1])).metrics == result.metrics


def test_discover_writes_prompts_that_give_its_figure_again(tiny_model, facts, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda *arguments, **options: None)
    model = ["model=hf", f"model.name={tiny_model}", "ablation=counterfactual", "baseline.sets=1"]
    on = ["prompts=facts", f"prompts.path={facts}", "prompts.domain=Towns", "protocol.training_steps=4"]
    assert command_line.run("+protocol=discover", *model, *on, "protocol.size=40", f"hydra.run.dir={tmp_path}") == 0
    found = load_result(tmp_path)
    answers = {TEMPLATES[0].format(row["subject"]): f'[" {row["answer"]}"]' for row in rows}
    for row in found.tables["discover.held_out"].query("template == @TEMPLATES[0]").to_dict("records"):
        assert (row["answer"], row["wrong"]) == (answers[row["prompt"]], answers[row["counterfactual"]])
        assert row["answer"] != row["wrong"] and row["positions"] == '{"SUBJECT": 10}'
    assert found.tables["discover.held_out"]["fact"].nunique() == 6
    files = {"circuit": tmp_path / "circuit.yaml", "settings": {"baseline.sets": 1}}
    judged = run(tiny_model, "faith", prompts=tmp_path / "held_out.jsonl", **files)
    assert judged.metric("FAITH.normalized").value == pytest.approx(found.metric("DISCOVER.faithfulness").value)
    with pytest.raises(InputError, match="found on facts"):
        run(tiny_model, "faith", **files)


def test_check_shows_facts_without_the_weights(tiny_model, facts, monkeypatch, capsys):
    monkeypatch.setattr("circuiteval.runner.engines.engine_for", None)
    given = ["circuit=none", "prompts=facts", f"prompts.path={facts}", "prompts.domain=towns"]
    assert command_line.run("check", "model=hf", f"model.name={tiny_model}", *given) == 0
    shown = capsys.readouterr().out
    assert "Prompts: 26" in shown and "SUBJECT" in shown and "A run keeps those that are right" in shown


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompts.domain": "town"}, "Did you mean 'towns'"),
        ({"prompts.domain": "rivers"}, "0 have a partner .* 5 are needed"),
        ({"prompts.counterfactual": "abc"}, "another fact of its domain"),
        ({"prompts.task": "ioi", "prompts.path": None}, "Add prompts=facts"),
    ],
)
def test_facts_that_make_no_prompts_are_refused(tiny_model, facts, settings, message):
    with pytest.raises(InputError, match=message):
        on_facts(tiny_model, facts, **settings)


def test_the_fifteen_run_on_facts(tiny_model, facts, rows, scan):
    result = on_facts(tiny_model, facts, "all")
    assert result.status == "ok" and len(result.verdicts) >= 15
    # The fifteen phrasings that were taught, and those that the model gets right untaught.
    with_subject = {template.format(row["subject"]) for template, row in product(TEMPLATES, rows)}
    assert result.provenance["prompts_n"] == len(with_subject & set(scan.query("right")["prompt"]))
    assert result.verdicts["c20"] in ("pass", "fail") and 15 <= result.provenance["prompts_n"] <= 24
