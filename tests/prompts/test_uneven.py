"""Answers of several tokens, and counterfactuals of another length: in rows and in templates."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuiteval import catalogue
from circuiteval.core import InputError
from circuiteval.prompts import LengthOptions
from circuiteval.prompts.alignment import align
from circuiteval.prompts.caveats import caveats_of
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols.generalisation.d07_generalisation_gap import pad_prompts
from tests.prompts.templates.helpers import task_with
from tests.prompts.tokenizing.test_tokenize import BYTES, CLEAN, copies, every_tokenizer, spelt
from tests.tiny import WORDS

FIRST_TOKEN = LengthOptions(scoring="first_token")


@pytest.mark.parametrize(
    ("prompt", "counterfactual", "read"),
    [
        ("abcd", "bcda", [0, 1, 2, 3]),  # one length, so nothing is searched for
        ("aXz", "aPQRz", [0, 3, 4]),
        ("aXYZz", "aPQz", [0, 1, 1, 2, 3]),
        ("aXYz", "az", [0, 0, 0, 1]),
        ("az", "aPQz", [0, 3]),
        ("Xaz", "az", [0, 0, 1]),
        ("aXbYZ", "aPQbR", [0, 1, 2, 3, 4]),
        ("aXbYZc", "aPQRbSc", [0, 3, 4, 5, 5, 6]),
    ],
)
def test_alignment(prompt, counterfactual, read):
    assert list(align(prompt.encode(), counterfactual.encode())) == read


@pytest.mark.slow
@given(*[st.lists(st.integers(0, 3), min_size=1, max_size=12)] * 2)
def test_every_position_reads_a_token_and_none_goes_back(tokens, other):
    read = align(tokens, other)
    assert len(read) == len(tokens) and list(read) == sorted(read) and 0 <= read[0] <= read[-1] < len(other)


@every_tokenizer
@pytest.mark.parametrize(
    ("answer", "wrong", "appended", "scored"),
    [
        ([" ma ko"], [" ne"], [], ([" ma"], [" ne"])),
        (["ma ko li"], ["ma ko pu ta"], [" ma", " ko"], ([" li"], [" pu"])),
        ([" 4"], [" 5"], [" "], (["4"], ["5"])),
        ([" ma ko", " ma li", " ma li pu"], [" ma ta"], [" ma"], ([" ko", " li"], [" ta"])),
        ([" ma ko", " li"], [" ne ko"], [], ([" li", " ma"], [" ne"])),
    ],
)
def test_first_token_scores_answers_where_they_first_differ(tokenizer, answer, wrong, appended, scored):
    plain = tokenize_prompts(copies(CLEAN), tokenizer).items[0]
    rows = copies(replace(CLEAN, answer=tuple(answer), wrong=tuple(wrong)))
    item = tokenize_prompts(rows, tokenizer, length_options=FIRST_TOKEN).items[0]
    assert spelt(item.tokens, tokenizer) == spelt(plain.tokens, tokenizer) + appended
    assert spelt(item.counterfactual, tokenizer) == spelt(plain.counterfactual, tokenizer) + appended
    assert (spelt(sum(item.answers, ()), tokenizer), spelt(sum(item.wrongs, ()), tokenizer)) == scored
    assert (item.index_of("X"), item.index_of("END")) == (plain.index_of("X"), len(item.tokens) - 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": (" ne ko",)}, "' ne' is the beginning of ' ne ko'"),
        ({"answer": (" ma",), "wrong": (" mas",)}, "' ma' is the beginning of ' mas'"),
        ({"answer": (" ma ko",), "wrong": (" ma li", " ne")}, "' ma' begins some of each"),
        ({"answer": ("[ma, ko]",)}, "looks like a list"),
        ({"answer": (" ma| ko",)}, "looks like a list"),
        ({"answer": ("' ma'",)}, "looks like a list or a quotation"),
        ({"answer": ("  ma",)}, "padded"),
        ({"answer": ("n/a",)}, "missing value"),
        ({"text": "ba ko\n ", "answer": ("li ma",)}, "merges"),
        ({"text": "ba" + " ko" * 510, "answer": (" ma ko",), "wrong": (" ma li",)}, "context"),
    ],
)
def test_answers_that_no_one_token_decides_are_invalid(change, message):
    with pytest.raises(InputError, match=message):
        tokenize_prompts([*copies(CLEAN), replace(CLEAN, row=9, **change)], BYTES, length_options=FIRST_TOKEN)


ROWS = [
    *copies(CLEAN),
    replace(CLEAN, row=6, answer=(" ma ko",), wrong=(" ma li",)),
    replace(CLEAN, row=7, answer=(" ma ko",)),
    replace(CLEAN, row=8, counterfactual="ba ta pu di"),
]


def test_the_caveats_count_the_rows():
    (several,) = (each.text for each in caveats_of(tokenize_prompts(ROWS, BYTES, length_options=FIRST_TOKEN), BYTES))
    assert not caveats_of(tokenize_prompts(ROWS, BYTES), BYTES)
    assert several.startswith("2 of the 8 prompts") and "' ko' against ' li'" in several and "in 1 of them" in several


@pytest.mark.parametrize(
    ("change", "caveat"),
    [
        ({"counterfactual": "mu ko di pu"}, "goes on after"),
        ({"answer": (" 4",)}, "only a space"),
        ({"counterfactual": "mu"}, "under half"),
        ({"text": "ba ko di\u0301 ba", "counterfactual": None}, "isn't in NFC"),
    ],
)
def test_a_doubtful_pairing_is_pointed_out(change, caveat):
    prompts = tokenize_prompts(copies(replace(CLEAN, **change)), BYTES, length_options=FIRST_TOKEN)
    assert caveat in caveats_of(prompts, BYTES)[-1].text


def test_a_counterfactual_that_only_continues_the_prompt_is_invalid():
    with pytest.raises(InputError, match="begins with the whole prompt in prompt row"):
        tokenize_prompts(copies(replace(CLEAN, counterfactual=f"{CLEAN.text} mu")), BYTES)


def test_drop_drops_only_the_invalid_rows():
    made = tokenize_prompts([*ROWS, replace(CLEAN, row=9, wrong=CLEAN.answer)], BYTES, "drop")
    assert made.dropped == 1 and made.digest == tokenize_prompts(ROWS, BYTES).digest


@pytest.mark.parametrize(
    ("off", "message"), [(LengthOptions(multi_token=False), "rows 6, 7"), (LengthOptions(align=False), "row 8")]
)
def test_each_can_be_turned_off(off, message):
    with pytest.raises(InputError, match=message):
        tokenize_prompts(ROWS, BYTES, length_options=off)


def test_padding_keeps_what_the_answers_share_and_goes_into_the_counterfactual_at_the_same_word():
    prompt = replace(CLEAN, text="ba ko. di", counterfactual="ba ta pu. di", positions={"BREAK": 7})
    rows = copies(replace(prompt, answer=(" ma ko",), wrong=(" ma li",)))
    made = tokenize_prompts(rows, BYTES, length_options=FIRST_TOKEN)
    padded = pad_prompts(made, BYTES, ["END-1"], {"lead_in": ["lu"], "appended": ["mi."]}, 0).sets["appended"][0]
    item = padded.items[0]
    texts = [BYTES.decode(*tokens[1:]) for tokens in (item.tokens, item.counterfactual)]
    assert texts == ["ba ko. mi. di ma", "ba ta pu. mi. di ma"]
    assert BYTES.decode(item.tokens[item.positions["END-1"]]) == " di"


@pytest.fixture
def capitals(tmp_path):
    """Of its 20 countries, 12 have one token and a capital of one."""
    countries = [{"name": name, "city": city} for name, city in zip(WORDS[:20], WORDS[20:], strict=True)]
    for country in countries[:4]:
        country["name"] += " ta"
    for country in countries[4:8]:
        country["city"] = f"ba {country['city']}"
    return task_with(
        tmp_path,
        lists={"country": countries},
        slots={"A": "country", "B": "country"},
        answer=" {A.city}",
        wrong=" {B.city}",
        counterfactual="In {B.name} is",
        templates=["In {A.name} is"],
        multi_token=None,
        align=None,
    )


@pytest.mark.parametrize("n", [12, 20])
def test_a_template_keeps_words_of_any_length_however_few_prompts_are_drawn(capitals, n):
    prompts = capitals.draw(BYTES, n, 0)
    assert len({item.prompt.text for item in prompts.items}) == n and not prompts.notes
    assert any(item.multi_token for item in prompts.items) and any(item.needs_alignment for item in prompts.items)


def test_a_task_states_its_own_choice(tmp_path):
    task = task_with(tmp_path, multi_token=False, align="false")
    assert task.length_options == LengthOptions(False, False) == catalogue.task("ioi").length_options


def test_a_run_draws_enough_prompts_to_use_every_template(capitals):
    many = replace(capitals, templates=tuple(replace(capitals.templates[0], name=str(i)) for i in range(50)))
    assert (capitals.default_size, many.default_size, replace(many, built_in=True).default_size) == (200, 250, 200)


@pytest.mark.parametrize(
    ("asked", "left_out"),
    [(LengthOptions(True, False), "needs_alignment"), (LengthOptions(False, True), "multi_token")],
)
def test_a_template_takes_each_setting_alone(capitals, asked, left_out):
    task = replace(capitals, length_options=asked)
    assert not any(getattr(item, left_out) for item in task.draw(BYTES, 16, 0).items)
    with pytest.raises(InputError, match="gives only 16"):
        task.draw(BYTES, 17, 0)
