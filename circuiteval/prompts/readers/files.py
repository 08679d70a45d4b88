"""A prompt file of either kind: rows, or templates to draw from."""

from pathlib import Path

from circuiteval.prompts.prompt import Prompt
from circuiteval.prompts.readers.rows import read_prompts
from circuiteval.prompts.readers.tasks import read_task
from circuiteval.prompts.templates.task import Task


def read_prompt_source(path: Path) -> Task | list[Prompt]:
    return read_task(path) if path.suffix.lower() in (".yaml", ".yml") else read_prompts(path)
