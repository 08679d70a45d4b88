"""A token that is part of a character shows which."""

import warnings

import pytest
import transformers
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models

from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label, token_labels
from circuiteval.reporting.figures import follow_ups
from circuiteval.reporting.figures.style import as_png, as_svg
from tests import tiny
from tests.protocols.editing.helpers import run
from tests.protocols.evals.helpers import write_rows


def test_byte_level_tokens_name_their_character_or_their_bytes():
    words = tiny.tokenizer()
    tokens = words.pieces("ba é東")
    assert token_labels(words, tokens) == ["ba", " ", "é[1/2]", "é[2/2]", "東[1/3]", "東[2/3]", "東[3/3]"]
    assert token_labels(words, tokens[3:6]) == ["<0xA9>", "<0xE6>", "<0x9D>"]
    assert token_label(words, *tokens[:5]) == "ba é<0xE6>"


def test_so_do_sentencepieces():
    names = ["a", "▁a", "\ufffd", "<0xC3>", "<0xA9>"]
    backend = Backend(models.BPE({name: i for i, name in enumerate(names)}, [], byte_fallback=True))
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    words = Tokenizer(transformers.PreTrainedTokenizerFast(tokenizer_object=backend), False, 8, len(names))
    assert token_labels(words, [1, 3, 4, 2, 3]) == [" a", "é[1/2]", "é[2/2]", "\ufffd", "<0xC3>"]


@pytest.mark.slow
def test_a_trace_shows_them_in_its_table_and_in_every_kind_of_plot(tiny_model):
    given = {"protocol.prompt": "東 ko", "protocol.subject": "東", "protocol.answer": "li", "protocol.draws": 2}
    result = run(tiny_model, "causal_trace", settings=given)
    assert result.tables["causal_trace.cells"]["token"].unique()[1:4].tolist() == ["東[1/3]", "東[2/3]", "東[3/3]"]
    (picture,) = follow_ups.traces(result, result.tables["causal_trace.prompts"])
    drawn = []
    picture.content.canvas.mpl_connect(
        "draw_event", lambda _: drawn.append(picture.content.axes[0].get_yticklabels()[2].get_text())
    )
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each box that it draws
        as_png(picture.content)
    assert drawn[-1] == "U+6771[2/3]*" and "東[2/3]*" in as_svg(picture.content)


def test_the_table_of_prompts_shows_the_part_at_which_answers_differ(tiny_model, tmp_path):
    rows = [{"prompt": f"ba {word}", "answer": "東", "wrong": "杰"} for word in tiny.WORDS[:6]]
    given = {"prompts": write_rows(tmp_path / "rows.jsonl", rows), "circuit": ["L0H1"], "ablation": "zero"}
    result = run(tiny_model, "faith", settings={"baseline.sets": 2, "prompts.scoring": "first_token"}, **given)
    row = result.tables["faith.prompts"].iloc[0]
    assert (row["prompt"], row["answer"], row["wrong"]) == ("ba ba<0xE6><0x9D>", "東[3/3]", "杰[3/3]")
