"""The columns of a table of prompts, and the layouts of other tools. docs/prompts.md has the same table."""

import re

from circuiteval.files.layouts import Layout, TableKind

# A start year, and the same century left open at the end.
YEAR_SPAN = re.compile(r"(?<!\d)(\d\d)(\d\d)\D+\1 *$")

LAYOUTS = (
    Layout("EAP-IG's greater-than task", {"start_year": "label"}, YEAR_SPAN.pattern),
    Layout("eap-ig-faithfulness's greater-than task", {"start_year": "correct_idx"}, YEAR_SPAN.pattern),
    Layout("eap-ig-faithfulness's gender task", {"answer_id": "clean_answer_idx", "wrong_id": "corrupted_answer_idx"}),
    Layout("eap-ig-faithfulness's fact task", {"answer_id": "country_idx", "wrong_id": "corrupted_country_idx"}),
    Layout("eap-ig-faithfulness's hypernymy task", {"answer_id": "answers_idx", "wrong_id": "corrupted_answers_idx"}),
    Layout(
        "feature-circuits",
        {"prompt": "clean_prefix", "answer": "clean_answer", "wrong": "patch_answer", "counterfactual": "patch_prefix"},
    ),
    Layout(
        "MIB",
        {"answer": "choices.answerKey", "wrong": "choices", "counterfactual": "s2_io_flip_counterfactual.prompt"},
    ),
    Layout(
        "Edge-Pruning",
        {"prompt": "prefix", "answer": "pronoun", "wrong": "corr_pronoun", "counterfactual": "corr_prefix"},
    ),
)

PROMPTS = TableKind(
    noun="prompts",
    columns={
        "prompt": ("clean", "clean_prompt", "prompts"),
        "answer": ("answers", "correct", "correct_answer"),
        "wrong": ("wrong_answer", "wrong_answers", "incorrect", "incorrect_answer"),
        "answer_id": ("answer_ids", "correct_idx"),
        "wrong_id": ("wrong_ids", "incorrect_idx"),
        "counterfactual": ("counterfactuals", "corrupt", "corrupted", "corrupt_prompt", "corrupted_prompt"),
        "template": (),
        "family": (),
        "difficulty": (),
        "positions": (),
    },
    required=("prompt", "answer", "wrong"),
    settings="prompts",
    layouts=LAYOUTS,
    instead={"answer_id": ("answer",), "wrong_id": ("wrong",), "start_year": ("answer", "wrong")},
)
