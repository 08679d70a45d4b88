"""A prompt file of either kind: rows, or templates to draw from."""

from pathlib import Path

from circuiteval.inputs.prompt_files import read_prompts
from circuiteval.inputs.prompts import Prompt
from circuiteval.inputs.task_files import read_task
from circuiteval.inputs.tasks import Task


def read_prompt_source(path: Path) -> Task | list[Prompt]:
    return read_task(path) if path.suffix.lower() in (".yaml", ".yml") else read_prompts(path)
