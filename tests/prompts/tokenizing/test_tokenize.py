import string
from dataclasses import replace

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, normalizers, pre_tokenizers

from circuiteval.core.errors import InputError
from circuiteval.models.tokenizer import Tokenizer
from circuiteval.prompts.prompt import Prompt
from circuiteval.prompts.tokenizing import repair
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompt, tokenize_prompts
from tests import tiny

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def sentencepiece(legacy):
    """Like Llama 2's: a space is put before the text, and digits stand apart from their space."""
    merges = [tuple(word) for word in tiny.WORDS] + [("▁", piece) for piece in [*tiny.WORDS, *string.ascii_letters]]
    tokens = ["<unk>", "<s>", "▁", "\n", *string.ascii_letters, *string.digits, *"(=+:", *map("".join, merges)]
    backend = Backend(models.BPE({token: i for i, token in enumerate(tokens)}, merges, unk_token="<unk>"))
    if legacy:
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", left=1)])
    hf = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", unk_token="<unk>")
    return Tokenizer(hf, bos=True, n_ctx=tiny.CONTEXT, vocab_size=len(hf))


BYTES = tiny.tokenizer()
TOKENIZERS = {"bytes": BYTES, "metaspace": sentencepiece(legacy=False), "legacy": sentencepiece(legacy=True)}
every_tokenizer = pytest.mark.parametrize("tokenizer", TOKENIZERS.values(), ids=TOKENIZERS)
CLEAN = Prompt("ba ko di", (" ma",), (" ne",), "ba ko pu", positions={"X": 3})


def copies(prompt, n=5):
    return [replace(prompt, row=row + 1) for row in range(n)]


def spelt(tokens, tokenizer):
    return [token.replace("Ġ", " ").replace("▁", " ") for token in tokenizer.hf.convert_ids_to_tokens(tokens)]


@every_tokenizer
def test_clean_prompts_pass_untouched(tokenizer):
    prompts = tiny.prompts()
    made = tokenize_prompts(prompts, tokenizer)
    assert (made.notes, made.dropped) == ((), 0)
    assert sorted((item.prompt for item in made.items), key=lambda prompt: prompt.row) == prompts
    item = tokenize_prompt(CLEAN, tokenizer)
    assert spelt([*item.answers[0], *item.wrongs[0], item.tokens[item.positions["X"]]], tokenizer) == [
        " ma",
        " ne",
        " ko",
    ]


@every_tokenizer
@SEEDED
@given(mistakes=st.sets(st.sampled_from(["bare", "trailing", "bos", "foreign bos", "padded answer"]), min_size=1))
def test_any_mix_of_mistakes_is_repaired_to_the_clean_set(tokenizer, mistakes):
    start = tokenizer.hf.bos_token * ("bos" in mistakes) + "<|begin_of_text|>" * ("foreign bos" in mistakes)
    end = " " * ("trailing" in mistakes)

    def answers(texts):
        return tuple(text[("bare" in mistakes) :] + " " * ("padded answer" in mistakes) for text in texts)

    clean = tiny.prompts(6)
    slipped = [
        replace(
            p,
            text=start + p.text + end,
            counterfactual=start + p.counterfactual + end,
            answer=answers(p.answer),
            wrong=answers(p.wrong),
            positions={"X": p.positions["X"] + len(start)},
        )
        for p in clean
    ]
    made = tokenize_prompts(slipped, tokenizer)
    assert made.items == tokenize_prompts(clean, tokenizer).items
    assert made.notes and all("rows 1, 2, 3, 4, 5 and 1 more" in note.text for note in made.notes)


@every_tokenizer
@pytest.mark.parametrize(
    ("text", "answer", "wrong", "note"),
    [
        ("year 17", "4", "0", None),
        ("The Cane Knee Lender (CK", "L", "A", None),
        ("The Cane Knee Lender (C", "K", "A", None),
        ("kodi ba ko", "di", "ma", None),
        ("2 + 2 = ", "4", "5", None),
        ("ba\n", "ma", "ne", None),
        ("two cat", "s", "d", repair.NO_SPACE),
        ("Answer:", "A", "B", repair.NO_SPACE),
        ("ba\t", "ma", "ne", None),
        ("ko.ba\nko.", "ma", "ne", repair.NO_SPACE),
        ("ko:ba\nko:", "ma", "ne", repair.NO_SPACE),
        ("ba\n", " ma", " ne", repair.LINE_BREAK),
        ("ba\xa0ko", " ma", " ne", repair.INVISIBLE),
    ],
)
def test_what_may_be_meant_is_left_as_it_is(tokenizer, text, answer, wrong, note):
    made = tokenize_prompts(copies(Prompt(text, (answer,), (wrong,))), tokenizer)
    item = made.items[0]
    assert (item.prompt.text, spelt(item.answers[0] + item.wrongs[0], tokenizer)) == (text, [answer, wrong])
    assert [each.text for each in made.notes] == ([f"{note}: rows 1, 2, 3, 4, 5."] if note else [])


@pytest.mark.parametrize("text", ["Q: ba ko? A:", "ba ko,"])
def test_a_word_after_a_clause_gets_its_space(text):
    made = tokenize_prompts(copies(Prompt(text, ("ma",), ("ne",))), BYTES)
    assert spelt(made.items[0].answers[0] + made.items[0].wrongs[0], BYTES) == [" ma", " ne"]


def test_a_list_with_both_spellings_keeps_both():
    made = tokenize_prompts(copies(replace(CLEAN, answer=(" ma", "ma"))), BYTES)
    assert (sorted(spelt(sum(made.items[0].answers, ()), BYTES)), made.notes) == ([" ma", "ma"], ())


def test_stray_spaces_around_a_prompt_or_its_counterfactual_are_reported():
    trimmed = tokenize_prompts(copies(replace(CLEAN, counterfactual=" ba ko pu ")), BYTES)
    assert trimmed.items[0].prompt.counterfactual == "ba ko pu"
    assert repair.COUNTERFACTUAL_TRIMMED in trimmed.notes[0].text
    left = tokenize_prompts(copies(replace(CLEAN, text=" ba ko di", positions={})), BYTES)
    assert left.items[0].prompt.text == " ba ko di"
    assert repair.LONE_LEADING_SPACE in left.notes[0].text


def test_letters_in_a_list_are_not_an_acronym():
    made = tokenize_prompts(copies(Prompt("A B C", ("D",), ("A",))), BYTES)
    assert made.items[0].prompt.answer == (" D",)


def test_a_typed_bos_stays_when_the_model_adds_none():
    made = tokenize_prompts(copies(Prompt("<|endoftext|>ba", (" ma",), (" ne",))), tiny.tokenizer(bos=False))
    assert made.items[0].tokens == BYTES.encode("ba")
    assert repair.BOS_KEPT in made.notes[0].text


def test_a_turn_marker_that_starts_a_chat_is_no_stray_bos():
    chat = tiny.tokenizer(bos=False)
    chat.hf.chat_template = "{{ bos_token }}{{ messages[0].content }}{{ bos_token if add_generation_prompt }}"
    made = tokenize_prompts(copies(Prompt("<|endoftext|>ba", (" ma",), (" ne",))), chat)
    assert (made.items[0].tokens, made.notes) == (BYTES.encode("ba"), ())


def test_one_prompt_is_never_repaired():
    item = tokenize_prompt(Prompt("<|endoftext|>ba ", ("ma",), ("ne",)), BYTES)
    assert spelt(item.tokens + item.answers[0], BYTES) == ["<|endoftext|>", "<|endoftext|>", "ba", " ", "ma"]


@every_tokenizer
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": ()}, "missing"),
        ({"answer": (" ma", " ne")}, "equals a wrong answer"),
        ({"answer": ("ne",)}, "equals a wrong answer"),
        ({"counterfactual": None}, "no counterfactual"),
        ({"text": " "}, "empty"),
        ({"text": "ba" + " ko" * tiny.CONTEXT}, "context"),
        ({"text": "x" * 1_000_000}, "context"),
        ({"positions": {"X": 8}}, "out of place"),
        ({"positions": {"X": -1}}, "out of place"),
        ({"positions": {"END": 0}}, "out of place"),
    ],
)
def test_invalid_rows_are_refused_by_number_or_dropped(tokenizer, change, message):
    prompts = copies(CLEAN) + [replace(CLEAN, row=row, **change) for row in (7, 9)]
    with pytest.raises(InputError, match=rf"{message}.* rows 7, 9.*prompts\.on_invalid=drop"):
        tokenize_prompts(prompts, tokenizer)
    made = tokenize_prompts(prompts, tokenizer, on_invalid="drop")
    assert (len(made), made.dropped) == (5, 2)
    (note,) = (each.text for each in made.notes)
    assert "2 of 7" in note and message in note


@pytest.mark.slow
def test_a_message_stays_short_however_many_rows_fail():
    with pytest.raises(InputError, match="and 995 more") as caught:
        tokenize_prompts(copies(replace(CLEAN, answer=(" ne" * 500,)), 1000), BYTES)
    assert len(str(caught.value)) < 300


def test_too_few_prompts_are_refused():
    with pytest.raises(InputError, match="At least 5"):
        tokenize_prompts([*copies(CLEAN, 4), replace(CLEAN, wrong=CLEAN.answer)], BYTES, on_invalid="drop")


def test_a_counterfactual_that_equals_its_prompt_is_an_invalid_row():
    rows = [*copies(CLEAN), replace(CLEAN, counterfactual=CLEAN.text, row=99)]
    with pytest.raises(InputError, match=r"(?s)counterfactual equals the prompt.*99"):
        tokenize_prompts(rows, BYTES)
    assert tokenize_prompts(rows, BYTES, on_invalid="drop").dropped == 1


@pytest.mark.parametrize("on_invalid", ["error", "drop"])
def test_positions_that_are_token_indices_are_refused(on_invalid):
    with pytest.raises(InputError, match="token indices, and must be character offsets: in row 1, 'X' is 1"):
        tokenize_prompts(copies(replace(CLEAN, positions={"X": 1})), BYTES, on_invalid)


def test_offsets_of_the_last_letters_of_short_subjects_are_no_token_indices():
    tail = " ko di ba ko di ba"
    subjects = ["ba", "ko", "diba", "koba", "badi"]
    rows = [Prompt(f"{name}{tail}", (" ma",), (" ne",), positions={"X": len(name) - 1}) for name in subjects]
    made = tokenize_prompts(rows, BYTES)
    assert (sorted(item.positions["X"] for item in made.items), made.notes) == ([1, 1, 2, 2, 2], ())


def test_ids_are_trusted_only_when_the_prompt_holds_them():
    copied = replace(CLEAN, answer=BYTES.pieces(" ko"), wrong=BYTES.pieces(" di"))
    assert tokenize_prompts(copies(copied), BYTES).notes == ()
    (note,) = (each.text for each in tokenize_prompts(copies(replace(copied, answer=BYTES.pieces(" ma"))), BYTES).notes)
    assert "' ma'" in note and "' di'" in note


@pytest.mark.parametrize("foreign", [BYTES.vocab_size, -1, BYTES.pieces("ma")[0]])
def test_foreign_ids_refuse_the_whole_set_even_when_dropping(foreign):
    fitting = replace(CLEAN, answer=BYTES.pieces(" ma"), wrong=BYTES.pieces(" ne"))
    with pytest.raises(InputError, match="another tokenizer"):
        tokenize_prompts(copies(fitting) + copies(replace(fitting, answer=(foreign,))), BYTES, "drop")


@every_tokenizer
@pytest.mark.parametrize("counts_bos", [0, 1])
def test_token_indices_become_offsets_with_bos_counted_or_not(tokenizer, counts_bos):
    indexed = replace(CLEAN, positions={}, token_positions={"X": 1 + counts_bos, "END": 2 + counts_bos})
    assert tokenize_prompts(copies(indexed), tokenizer).items == tokenize_prompts(copies(CLEAN), tokenizer).items


@pytest.mark.parametrize("counts_bos", [0, 1])
def test_token_indices_survive_a_typed_bos(counts_bos):
    indexed = Prompt(
        "<|endoftext|>ba ko di", (" ma",), (" ne",), token_positions={"X": 1 + counts_bos, "END": 2 + counts_bos}
    )
    assert tokenize_prompts(copies(indexed), BYTES).items[0].prompt.positions == {"X": 3}


def test_a_row_one_token_short_does_not_pass_for_one_that_counts_bos():
    indexed = Prompt("ba ko di", (" ma",), (" ne",), token_positions={"X": 1, "END": 2})
    with pytest.raises(InputError, match="doesn't fit this tokenizer in prompt row 6"):
        tokenize_prompts([*copies(indexed), replace(indexed, text="ba ko", row=6)], BYTES)
