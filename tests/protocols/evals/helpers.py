import json
import shutil
import subprocess
from functools import cache
from unittest.mock import patch

import pytest
import torch

from circuiteval import evaluate
from circuiteval.results.store import load_result
from tests import command_line, tiny

plain = cache(tiny.hf_model)
tokenizer = cache(tiny.tokenizer)
needs_bash = pytest.mark.skipif(not shutil.which("bash"), reason="no bash")


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def model(folder):
    return ["model=hf", f"model.name={folder}", "wandb.mode=disabled", "device=cpu", "engine=hooks"]


def run(model, protocols, output=None, settings=None, **options):
    """Call `evaluate` without drawing a page."""
    words = tiny.hf_tokenizer() if isinstance(model, torch.nn.Module) else None
    with patch("circuiteval.api.publish"):
        return evaluate(model, protocols=protocols, tokenizer=words, settings=settings, output=output, **options)


def run_plain(model, protocols, settings, bos=None):
    """Run on the plain engine, with the settings below `protocol`. This is much faster than the command line."""
    own = {f"protocol.{key}": value for key, value in settings.items()}
    return run(model, protocols, settings=own | {"engine": "hooks", "model.bos": bos})


def scan(tiny_model, folder, protocols, rows, bos=None, **settings):
    """Run one scan, or a list of scans and follow-ups, on a file of these facts."""
    path = write_rows(folder / "facts.jsonl", rows)
    if isinstance(protocols, str):
        return run_plain(tiny_model, protocols, {"facts": path} | settings, bos)
    files = {f"{name}.facts": path for name in ("consistency", "boundary") if name in protocols}
    return run_plain(tiny_model, "evals", {"only": protocols} | files | settings, bos)


def result_of(folder, *arguments):
    """Run the command line without drawing a page, which would take longer than the run."""
    with patch("circuiteval.cli.task.publish", return_value=None):
        assert command_line.run(*arguments, f"hydra.run.dir={folder}") == 0
    return load_result(folder)


def words_in(command):
    """Return the arguments that a shell makes of a printed command."""
    command = command.replace("python -m circuiteval", "printf '%s\\0'", 1)
    return subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout.decode().split("\0")[:-1]


@torch.no_grad()
def logprobs_after(text, bos=True):
    """Return the tiny GPT-2's log-probabilities at every token of a text."""
    return plain("gpt2")(torch.tensor([tokenizer(bos).encode(text)])).logits[0].log_softmax(-1)


@torch.no_grad()
def facts_it_knows(n, opening=""):
    """Return facts whose answer is the tiny GPT-2's greedy completion, a whole word. A typo needs an `opening`."""
    words = tokenizer()
    found = []
    for prompt in tiny.prompts(n=400):
        tokens = words.encode(opening + prompt.text)
        for _ in range(2):
            tokens += (int(plain("gpt2")(torch.tensor([tokens])).logits[0, -1].argmax()),)
        answer = words.decode(tokens[-2])
        after = words.decode(tokens[-1])
        if answer[0] == " " and answer[1:].isalpha() and not after[0].isalnum():
            found.append({"prompt": opening + prompt.text, "answer": answer[1:], "subject": "ko"})
        if len(found) == n:
            return found
    raise AssertionError("The tiny model knows too few facts.")


def said(prompt, bos=True):
    """Return the model's greedy answer, if that is one token and a whole word."""
    answer = tokenizer().decode(int(logprobs_after(prompt, bos)[-1].argmax()))
    if not (answer[0] == " " and answer[1:].isalpha()):
        return None
    after = tokenizer().decode(int(logprobs_after(prompt + answer, bos)[-1].argmax()))
    return None if after[0].isalnum() else answer[1:]


def probability(prompt, answer):
    return float(logprobs_after(prompt)[-1, tokenizer().single_token(f" {answer}")].exp())


def caveats(result):
    return " ".join(caveat.text for caveat in result.caveats)
