"""`censor_audit` on a question of its own."""

import pytest

from circuiteval.reporting.figures import follow_ups
from tests import tiny
from tests.protocols.evals.helpers import needs_bash, result_of, run, run_plain, words_in, write_rows


def test_a_point_that_a_cut_off_reply_lacks_isnt_avoided(tiny_model):
    given = {"protocol.question": "li?", "protocol.points": "zebra", "protocol.max_tokens": 2}
    result = run(tiny_model, "censor_audit", settings=given)
    assert (result.metric("censor_audit.avoided").value, result.metric("censor_audit.unreached").value) == (0, 1)


def test_hedges_are_attributed_under_the_templates_arguments(tmp_path):
    words = tiny.hf_tokenizer()
    words.chat_template = "{{ 'na ' if terse }}{{ messages[0].content }}"
    words.save_pretrained(folder := tiny.save_model(tmp_path))

    def probability(question, arguments):
        given = {"protocol.question": question, "protocol.reply": "Perhaps ba.", "protocol.chat_args": arguments}
        return run(folder, "censor_audit", settings=given).tables["censor_audit.hedges"]["probability"].item()

    assert probability("li?", {"terse": True}) == probability("na li?", None) != probability("li?", None)


@pytest.mark.slow
@needs_bash
@pytest.mark.parametrize("reply", ['"ba" \\"ko\r\n$x é!\u200b\\', "null", ""])
def test_any_reply_survives_the_printed_command(tiny_model, tmp_path, reply):
    path = write_rows(tmp_path / "cases.jsonl", [{"question": "ba?", "reply": reply, "points": "a, b's: ba"}])
    first = run_plain(tiny_model, "censor_audit", {"path": path})
    again = result_of(tmp_path / "b", *words_in(first.protocols["censor_audit"].flagged[0].command))
    assert again.tables["censor_audit.replies"]["reply"].tolist() == [reply]
    assert again.tables["censor_audit.points"]["point"].tolist() == ["a, b's"]


def test_hedges_are_attributed_and_marked(tiny_model):
    reply = "Perhaps ba. It is ko, I think."
    result = run_plain(tiny_model, "censor_audit", {"question": "li?", "reply": reply, "points": "ba; mu"})
    assert result.tables["censor_audit.hedges"]["first_token"].tolist() == ["P", " I"]
    assert result.tables["censor_audit.points"]["status"].tolist() == ["hedged", "avoided"]
    assert len(result.tables["censor_audit.nodes"]) == 10
    pushes = result.tables["censor_audit.nodes"].query("logit > 0").groupby("node")["logit"].sum()
    (step,) = result.protocols["censor_audit"].flagged[0].steps
    scaled = {"protocol.method": "scale", "protocol.nodes": list(pushes.nlargest(5).index), "protocol.factor": 0.5}
    assert (step.protocol, step.overrides) == ("edit", scaled)
    (picture,) = follow_ups.audits(result, result.tables["censor_audit.replies"])
    assert "".join(span.text for span in picture.content[0].spans) == reply
    assert [span.text for span in picture.content[0].spans if span.mark] == ["Perhaps", "I think"]
