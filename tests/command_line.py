"""Running the command line on the tiny model."""

import json
import subprocess
import sys
from functools import cache

from circuiteval.cli.main import main
from tests import tiny

usual_prompts = cache(tiny.solved_prompts)


def rows_of(prompts):
    return [
        {
            "prompt": prompt.text,
            "answer": prompt.answer[0],
            "wrong": prompt.wrong[0],
            "counterfactual": prompt.counterfactual,
            "template": prompt.template,
            "positions": prompt.positions,
        }
        for prompt in prompts
    ]


def write_prompts(path, prompts=None):
    rows = rows_of(prompts or usual_prompts())
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def setup(model, folder):
    """Overrides for the tiny model, a small circuit, and prompts that the model gets right."""
    return [
        "model=hf",
        f"model.name={model}",
        "circuit=inline",
        "circuit.nodes=[L0H1,L1H2,L2H0]",
        "prompts=file",
        f"prompts.path={write_prompts(folder / 'prompts.jsonl')}",
        "baseline.sets=4",
        "wandb.mode=disabled",
        "device=cpu",
    ]


def run(*arguments):
    """In this process, which has already paid for importing torch. Returns the exit status."""
    return main([str(argument) for argument in arguments])


def run_apart(*arguments, **options):
    command = [sys.executable, "-m", "circuiteval", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
