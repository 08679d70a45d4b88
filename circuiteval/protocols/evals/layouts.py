"""The columns of the evals' tables, and the layouts of public sets of facts. docs/evals.md has the same table."""

from dataclasses import replace
from typing import Any

from circuiteval.files.layouts import Layout, TableKind
from circuiteval.files.tables import TableSettings

PARAPHRASE = r"paraphrases?_?(.*)"

LAYOUTS = (
    Layout("ROME", {"answer": "attribute"}),
    Layout("EasyEdit", {"answer": "ground_truth", "paraphrase_1": "rephrase_prompt"}),
    Layout(
        "CounterFact",
        {
            "prompt": "requested_rewrite.prompt",
            "subject": "requested_rewrite.subject",
            "answer": "requested_rewrite.target_true.str",
            "paraphrases": "paraphrase_prompts",
        },
    ),
    Layout(
        "LRE",
        {
            "prompt": "prompt_templates.0",
            "answer": "object",
            "paraphrases": ["prompt_templates", "prompt_templates_zs"],
        },
    ),
)

FACTS = TableKind(
    noun="facts",
    columns={
        "prompt": (),
        "answer": ("expected", "expected_answer", "target"),
        "aliases": ("answer_alias", "answer_aliases"),
        "subject": (),
        "domain": ("category",),
        "fame": (),
        "anchor": (),
        "paraphrases": (),
    },
    required=("prompt",),
    wanted=("answer",),
    settings="protocol",
    layouts=LAYOUTS,
    family=PARAPHRASE,
)
QUESTIONS = TableKind(
    noun="questions",
    columns={"question": ("prompt",), "topic": (), "points": (), "reply": ("response",)},
    required=("question",),
    settings="protocol",
)
TOPICS = replace(QUESTIONS, required=("topic", "question"))
PHRASES = TableKind(noun="phrases", columns={"phrase": ("phrases", "hedge", "hedges")}, required=("phrase",))


class KeyedSettings(TableSettings):
    """Knows its place in the config, such as `protocol.boundary` in a bundle, so that a message names the right key."""

    _key: str = "protocol"

    def model_post_init(self, context: Any) -> None:
        if context and context["prefix"]:
            self._key = context["prefix"].removesuffix(".")

    @property
    def key(self) -> str:
        return self._key


def keyed(kind: TableKind, settings: TableSettings) -> TableKind:
    return replace(kind, settings=settings.key) if isinstance(settings, KeyedSettings) else kind
