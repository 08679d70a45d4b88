"""What is wrong with a file, or was repaired in it, reaches the user or the result, whichever reader took it."""

import json
from pathlib import Path

import pytest

from circuiteval import load_result
from tests import tiny
from tests.command_line import rows_of, run
from tests.prompts.templates.helpers import task_with

TURKISH = "Türkiye'nin başkenti"
LINES = "".join(f"{TURKISH} {word}\n" for word in tiny.WORDS[:6])
ROWS = "prompt,answer,wrong\n" + "".join(f"{line}, ba, ko\n" for line in LINES.splitlines())
TASK = f"lists: {{w: {tiny.WORDS}}}\nanswer: ' ba'\nwrong: ' ko'\ntemplates:\n- {TURKISH} {{w}}"
FACTS = f"prompt,answer,paraphrase_1\n{TURKISH},ba,ko li"


def caveats_of(*arguments):
    assert run(*arguments, "baseline.sets=1", "hydra.run.dir=out") == 0
    return [(caveat.protocol, caveat.text) for caveat in load_result("out").caveats]


@pytest.mark.parametrize(
    ("protocol", "key", "name", "text", "others"),
    [
        ("c22", "prompts.path", "rows.csv", ROWS, []),
        ("c22", "prompts.path", "task.yaml", TASK, ["prompts.n=10"]),
        ("c22", "circuit.path", "circuit.yaml", f"{TURKISH}: [L0H0]", ["circuit=file", "circuit.nodes=null"]),
        ("d01", "protocol.reference", "circuit.yaml", f"{TURKISH}: [L0H0]", ["protocol.jaccard=0"]),
        ("a5", "protocol.statements", "lines.txt", LINES, []),
        ("ri3b", "protocol.categories", "groups.yaml", f"a: [{TURKISH}, ba]\nb: [ko, li]", []),
        ("consistency", "protocol.facts", "facts.csv", FACTS, []),
        ("logit_lens", "protocol.path", "facts.csv", FACTS, []),
        (
            "censor_audit",
            "protocol.hedges",
            "h.csv",
            f"phrase\n{TURKISH}",
            ["protocol.question=ba", "protocol.reply=ko"],
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_every_reader_refuses_text_that_is_not_unicode(setup, capsys, protocol, key, name, text, others):
    Path(name).write_bytes(text.encode("cp1254"))
    if protocol in ("consistency", "logit_lens", "censor_audit"):  # these take no circuit and no prompts
        setup = [each for each in setup if not each.startswith(("circuit", "prompts"))]
    assert run("check", f"+protocol={protocol}", *setup, *others, f"{key}={name}") == 2
    assert f"{name}: This isn't text in Unicode" in capsys.readouterr().err


@pytest.mark.slow
def test_e6b_says_what_was_repaired_in_another_task(setup):
    rows = [row | {"answer": row["answer"].strip()} for row in rows_of(tiny.prompts(8))]
    Path("other.json").write_text(json.dumps(rows))
    caveats = caveats_of("+protocol=e6b", *setup, "protocol.tasks=[other.json]", "protocol.min_tasks=1")
    assert any(text.startswith("In the task other.json: A leading space was added") for _, text in caveats)


@pytest.mark.slow
def test_a_repair_of_a_hard_template_is_reported(setup, tmp_path):
    hard = {"prompt": "But {IO} met {S} at ", "difficulty": "hard"}
    task_with(tmp_path, templates=[{"prompt": "So {IO} met {S} at", "difficulty": "easy"}, hard])
    caveats = caveats_of("+protocol=cm2", *setup, "prompts.path=mine.yaml", "prompts.n=10", "protocol.per_level=5")
    assert any(name == "cm2" and text.startswith("In the hard prompts: A trailing space") for name, text in caveats)
