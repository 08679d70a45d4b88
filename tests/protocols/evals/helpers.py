import json
import shutil
import subprocess
from functools import cache

import pytest
import torch

from circuiteval.results.store import load_result
from tests import command_line, tiny

plain, tokenizer = cache(tiny.hf_model), cache(tiny.tokenizer)
needs_bash = pytest.mark.skipif(not shutil.which("bash"), reason="no bash")


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def model(folder):
    return ["model=hf", f"model.name={folder}", "wandb.mode=disabled", "device=cpu", "engine=hooks"]


def result_of(folder, *arguments):
    assert command_line.run(*arguments, f"hydra.run.dir={folder}") == 0
    return load_result(folder)


def words_in(command):
    """The arguments that a shell makes of a printed command."""
    command = command.replace("python -m circuiteval", "printf '%s\\0'", 1)
    return subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout.decode().split("\0")[:-1]


@torch.no_grad()
def logprobs_after(text, bos=True):
    """The tiny GPT-2's, at every token of a text."""
    return plain("gpt2")(torch.tensor([tokenizer(bos).encode(text)])).logits[0].log_softmax(-1)


@torch.no_grad()
def facts_it_knows(n, opening=""):
    """Facts whose answer is the tiny GPT-2's greedy completion, as a whole word. A typo needs an `opening`."""
    words, found = tiny.tokenizer(), []
    for prompt in tiny.prompts(n=400):
        tokens = words.encode(opening + prompt.text)
        for _ in range(2):
            tokens += (int(plain("gpt2")(torch.tensor([tokens])).logits[0, -1].argmax()),)
        answer, after = words.decode(tokens[-2]), words.decode(tokens[-1])
        if answer[0] == " " and answer[1:].isalpha() and not after[0].isalnum():
            found.append({"prompt": opening + prompt.text, "answer": answer[1:], "subject": "ko"})
        if len(found) == n:
            return found
    raise AssertionError("The tiny model knows too few facts.")
