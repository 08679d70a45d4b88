"""D07's padded prompts."""

from dataclasses import replace

from circuiteval.prompts.prompt import Prompt
from circuiteval.prompts.prompt_set import PromptSet
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompt
from circuiteval.protocols.generalisation.d07_generalisation_gap import pad_prompts
from tests.engine.helpers import prompt_set, tokenizer

PADDINGS = {"lead_in": ["Well,"], "appended": ["So it was."]}


def padded(*prompts, names=()):
    made = pad_prompts(PromptSet(tokenize_prompt(p, tokenizer()) for p in prompts), tokenizer(), names, PADDINGS, 0)
    return {kind: [items.items[i] for i in order] for kind, (items, order) in made.sets.items()}


def test_the_sentence_goes_in_at_break_and_positions_keep_their_tokens():
    text = "The ba ko. Then di"
    prompt = Prompt(text, (" ba",), (" ko",), "The x ko. Then lu", positions={"A": 4, "DOT": 9, "BREAK": 11})
    made = padded(prompt, names=("A", "DOT+1", "END"))
    (lead,) = made["lead_in"]
    (appended,) = made["appended"]
    assert lead.prompt.text == "Well, the ba ko. Then di"
    assert appended.prompt.text == "The ba ko. So it was. Then di"
    assert appended.prompt.counterfactual == "The x ko. So it was. Then lu"
    for item in (lead, appended):
        assert [tokenizer().decode(item.tokens[item.index_of(n)]) for n in ("A", "DOT+1", "END")] == [
            " ba",
            " T",
            " di",
        ]


def test_without_break_it_goes_in_front_and_a_name_keeps_its_capital():
    made = padded(Prompt("Ann met Bob, and Ann saw", (" B",), (" A",)))
    assert made["lead_in"][0].prompt.text == "Well, Ann met Bob, and Ann saw"
    assert made["appended"][0].prompt.text == "So it was. Ann met Bob, and Ann saw"


def test_a_prompt_that_no_longer_lines_up_is_left_out_of_both_kinds():
    # After a space, "b" is one token and "7" is two.
    uneven = Prompt("b ko", (" ba",), (" ko",), "7 ko", row=1)
    made = padded(uneven, replace(uneven, counterfactual="d ko", row=2))
    assert [[item.prompt.row for item in items] for items in made.values()] == [[2], [2]]


def test_a_group_shares_its_padding():
    prompts = prompt_set(n=30, lengths=(4, 5, 6))
    texts = ["Well,", "So,", "Now,"]
    made = pad_prompts(prompts, tokenizer(), (), {"lead_in": texts, "appended": texts}, 0)
    used = {(item.group, text) for item, text in zip(prompts.items, made.texts["lead_in"], strict=True)}
    assert sorted(text for _, text in used) == sorted(texts)
