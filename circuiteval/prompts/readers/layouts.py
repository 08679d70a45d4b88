"""The columns of a table of prompts, and the layouts of other tools."""

import difflib
import re

from circuiteval.files.layouts import FieldHints, Layout, TableKind

# A start year, and the same century left open at the end.
YEAR_SPAN = re.compile(r"(?<!\d)(\d\d)(\d\d)\D+\1 *$")

WORD = re.compile(r"[^\W\u3000-\u9fff]+|\S")  # in Chinese and Japanese, a character
ARITHMETIC = "MIB's arithmetic task"

LAYOUTS = (
    Layout("EAP-IG's greater-than task", {"start_year": "label"}, YEAR_SPAN.pattern),
    Layout("eap-ig-faithfulness's greater-than task", {"start_year": "correct_idx"}, YEAR_SPAN.pattern),
    Layout("eap-ig-faithfulness's gender task", {"answer_id": "clean_answer_idx", "wrong_id": "corrupted_answer_idx"}),
    Layout("eap-ig-faithfulness's fact task", {"answer_id": "country_idx", "wrong_id": "corrupted_country_idx"}),
    Layout("eap-ig-faithfulness's hypernymy task", {"answer_id": "answers_idx", "wrong_id": "corrupted_answers_idx"}),
    Layout("formal-functional-dissociation", {"answer_id": "clean_idx", "wrong_id": "corrupted_idx"}),
    Layout(
        "feature-circuits",
        {"prompt": "clean_prefix", "answer": "clean_answer", "wrong": "patch_answer", "counterfactual": "patch_prefix"},
    ),
    Layout(
        "MIB",
        {"answer": "choices.answerKey", "wrong": "choices", "counterfactual": "s2_io_flip_counterfactual.prompt"},
    ),
    Layout(
        "MIB's multiple-choice tasks",
        {
            "answer": "choices.label.answerKey",
            "wrong": "symbol_counterfactual.choices.label.answerKey",
            "counterfactual": "symbol_counterfactual.prompt",
        },
    ),
    Layout(
        ARITHMETIC,
        {"answer": "label", "wrong": "random_counterfactual.label", "counterfactual": "random_counterfactual.prompt"},
    ),
    Layout("CausalGym", {"prompt": "base", "answer": "base_label", "wrong": "src_label", "counterfactual": "src"}),
    Layout("BLiMP", {"prompt": "one_prefix_prefix", "answer": "one_prefix_word_good", "wrong": "one_prefix_word_bad"}),
    Layout(
        "Edge-Pruning",
        {"prompt": "prefix", "answer": "pronoun", "wrong": "corr_pronoun", "counterfactual": "corr_prefix"},
    ),
)


def _is_variant(text: str, prompt: str) -> bool:
    """Tell whether a text shares half of its words with the prompt. A template or a longer prompt doesn't count."""
    words, own = (WORD.findall(each)[-200:] for each in (text, prompt))
    if words[: len(own)] == own or re.search(r"\{\w*\}|\[\w+\]", text):
        return False
    return len(words) > 1 and difflib.SequenceMatcher(None, words, own, autojunk=False).ratio() >= 0.5


# The names under which other files keep each column. They only ever lead to a refusal that suggests a mapping.
HINTS = {
    "prompt": FieldHints("clean_text base prefix input"),
    "answer": FieldHints("gold clean_idx clean_answer clean_label correct_label target label"),
    "wrong": FieldHints("foil distractor corrupted_idx corrupted_answer corrupted_label incorrect_label wrong_label"),
    "counterfactual": FieldHints(
        "cf cf_prompt cf_text counterfactual_prompt corr corr_prompt corrupt_text corrupted_text patch_prompt",
        _is_variant,
    ),
    "template": FieldHints("template_id template_idx template_name", may_be_binary=True),
    "positions": FieldHints(),
}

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
        "fact": (),
        "difficulty": (),
        "positions": (),
    },
    required=("prompt", "answer", "wrong"),
    settings="prompts",
    layouts=LAYOUTS,
    hints=HINTS,
    instead={"answer_id": ("answer",), "wrong_id": ("wrong",), "start_year": ("answer", "wrong")},
)
