"""The commands of docs/fixing.md, on SmolLM2 with three of the built-in facts in two phrasings each."""

import json
import re
import shlex
from pathlib import Path

import pytest

from circuiteval import compare, load_result
from circuiteval.core.paths import DATA, ROOT
from tests.command_line import run
from tests.protocols.evals.helpers import write_rows

SUBJECTS = ("Madame Bovary", "Frankenstein", "Pride and Prejudice")
FLAGGED = "According to the encyclopedia, Madame Bovary was written by"
SCAN = ["protocol.consistency.facts=facts.jsonl", "protocol.boundary.facts=facts.jsonl"]
SMALL = {"+protocol=evals": SCAN, "+protocol=edit": ["protocol.facts=facts.jsonl", "protocol.corpus=corpus.txt"]}


@pytest.mark.real
def test_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda *arguments, **options: None)
    facts = map(json.loads, (DATA / "evals" / "facts.jsonl").read_text().splitlines())
    rows = [f | {"paraphrases": [f["paraphrases"]["source"]]} for f in facts if f["subject"] in SUBJECTS]
    write_rows(Path("facts.jsonl"), rows)
    Path("corpus.txt").write_text("\n".join((DATA / "texts" / "cm1_corpus.txt").read_text().splitlines()[:48]))
    text = (ROOT / "docs" / "fixing.md").read_text()
    for block in re.findall(r"```bash\npython -m circuiteval (.*?)```", text, re.DOTALL):
        # The whole trace would double the time, and the edit traces the same anchor to choose its layer.
        arguments = shlex.split(block.replace("\\\n", "").replace("causal_trace,", ""))
        assert run(*arguments, *SMALL.get(arguments[0], [])) == 0

    before, fix, after = map(load_result, ("before", "fix", "after"))
    flag = before.protocols["consistency"].flagged[0]
    (offered,) = (step for step in flag.steps if step.protocol == "edit")
    assert flag.kind == "Changes" and offered.overrides["protocol.prompt"] == FLAGGED
    assert {
        f"protocol.{key}": fix.protocols["edit"].settings[key] for key in ("prompt", "subject", "answer", "facts")
    } == offered.overrides
    assert not before.provenance["bos"]
    assert fix.metric("edit.layer").value == 6 and fix.metric("edit.neighbourhood").value == 1

    was, now = (each.tables["consistency.phrasings"].set_index("prompt").loc[FLAGGED] for each in (before, after))
    assert was["changes"] and now["right"] and not now["changes"]
    assert now["probability"] == pytest.approx(fix.metric("edit.probability").value, rel=1e-3)
    assert "edit" in compare(before, after).setup and Path("difference/compare.html").is_file()
