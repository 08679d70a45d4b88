"""How the censor audit asks, and what it makes of a reply that was cut off."""

from tests import tiny
from tests.protocols.editing.helpers import run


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
