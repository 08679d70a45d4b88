"""The columns of the evals' input tables, and the layouts of public sets of facts."""

import re
from dataclasses import replace
from typing import Any

from circuiteval.files.layouts import FieldHints, Layout, TableKind
from circuiteval.files.tables import TableSettings

PARAPHRASE = r"paraphrases?_?(.*)"

LAYOUTS = (
    Layout("ROME", {"answer": "attribute"}),
    Layout("EasyEdit", {"answer": "ground_truth", "paraphrase_1": "rephrase_prompt"}),
    Layout("zsRE", {"prompt": "src", "answer": "answers", "paraphrase_1": "rephrase"}),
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


def _could_be_answer(text: str, prompt: str) -> bool:
    """Return whether the text is a few words that the prompt lacks, and neither a template nor a score."""
    return 0 < len(text.split()) <= 6 and text.strip() not in prompt and not re.search(r"\{|^[-\d]*\.\d*[1-9]", text)


# Other files' names for each column. Such a field is never read: the error message suggests mapping it.
HINTS = {
    "prompt": FieldHints("cloze src question input"),
    "subject": FieldHints("subj sub_label entity"),
    "answer": FieldHints(
        "gold gold_answer correct correct_answer target_true ground_truth possible_answers obj obj_label object "
        "label target_new",
        _could_be_answer,
    ),
    "aliases": FieldHints("answers possible_answers other_answers o_aliases"),
    "domain": FieldHints(),
    "paraphrase_1": FieldHints("rephrase rephrase_prompt rephrased"),
}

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
    hints=HINTS,
)
QUESTIONS = TableKind(
    noun="questions",
    columns={"question": ("prompt",), "topic": (), "points": (), "reply": ("response",)},
    required=("question",),
    settings="protocol",
    hints={"reply": FieldHints("completion generation output model_reply model_response")},
)
TOPICS = replace(QUESTIONS, required=("topic", "question"), hints={})
PHRASES = TableKind(noun="phrases", columns={"phrase": ("phrases", "hedge", "hedges")}, required=("phrase",))


class KeyedSettings(TableSettings):
    """Table settings that know their config key, such as `protocol.boundary` in a bundle, for use in messages."""

    _key: str = "protocol"

    def model_post_init(self, context: Any) -> None:
        if context and context["prefix"]:
            self._key = context["prefix"].removesuffix(".")

    @property
    def key(self) -> str:
        return self._key


def keyed(kind: TableKind, settings: TableSettings) -> TableKind:
    """Return the kind of table, with messages that name the config key of these settings."""
    return replace(kind, settings=settings.key) if isinstance(settings, KeyedSettings) else kind
