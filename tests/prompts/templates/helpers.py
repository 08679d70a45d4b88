import yaml

from circuiteval.prompts.readers.tasks import read_task
from tests.tiny import WORDS

BASE = {
    "lists": {"word": WORDS},
    "slots": {"IO": "word", "S": "word", "X": "word", "Y": "word", "Z": "word"},
    "multi_token": False,
    "align": False,
    "answer": " {IO}",
    "wrong": " {S}",
    "templates": [{"name": "met", "prompt": "So {IO} and {S} met. {@BREAK}Then {S} waved to"}],
}
ORDERS = {"ABBA": {"first": "{IO}", "second": "{S}"}, "BABA": {"first": "{S}", "second": "{IO}"}}


def task_with(folder, **changes):
    """The task of BASE with some keys changed. None removes a key."""
    content = {key: value for key, value in {**BASE, **changes}.items() if value is not None}
    path = folder / "mine.yaml"
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return read_task(path)
