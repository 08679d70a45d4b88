import json
import os
import shutil
from dataclasses import replace

import pytest
import torch

from circuiteval.reporting.html import page
from circuiteval.reporting.latex import paper
from tests import command_line, tiny
from tests.reporting.helpers import HOSTILE


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of a page's time."""
    for module in (page, paper):
        monkeypatch.setattr(module, "makers_for", lambda result: [])
        monkeypatch.setattr(module, "makers_for_sweep", lambda sweep: [])


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def hostile_run(tiny_model, tmp_path_factory):
    """The folder of a real run whose prompts, templates and roles are named to do harm."""
    folder = tmp_path_factory.mktemp("hostile")
    prompts = [
        replace(prompt, text=f"{text} {prompt.text}", counterfactual=f"{text} {prompt.counterfactual}", template=text)
        for prompt, text in zip(tiny.solved_prompts(n=8), HOSTILE * 2, strict=True)
    ]
    model = tiny.hf_model("gpt2")
    words = tiny.tokenizer()
    prompts = [_answered(prompt, model, words) for prompt in prompts]
    roles = {role: {"nodes": [f"L1H{head}"]} for head, role in enumerate(HOSTILE)}
    (folder / "circuit.json").write_text(json.dumps({"roles": roles}))
    setup = [word for word in command_line.setup(tiny_model, folder) if not word.startswith("circuit")]
    command_line.write_prompts(folder / "prompts.jsonl", prompts)
    own = ["circuit=file", f"circuit.path={folder / 'circuit.json'}", f"hydra.run.dir={folder / 'run'}"]
    assert command_line.run("+protocol=c20", *setup, *own) == 0
    return folder / "run"


def _answered(prompt, model, words):
    """Return the prompt with the answer that the model prefers, so that restoration is defined and gets its plot."""
    logits = model(torch.tensor([words.encode(prompt.text)])).logits[0, -1]
    wrong, answer = sorted((prompt.answer, prompt.wrong), key=lambda each: logits[words.pieces(each[0])[0]].item())
    return replace(prompt, answer=answer, wrong=wrong, positions={})
