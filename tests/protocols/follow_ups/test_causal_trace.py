"""`causal_trace` on a prompt of its own."""

import pytest

from tests.protocols.evals.helpers import run, run_plain


def test_the_result_has_mlp_0_apart_and_names_no_site_that_chance_chose(tiny_model):
    given = {"protocol.prompt": "ba ko li", "protocol.subject": "ko", "protocol.draws": 2, "protocol.window": 1}
    result = run(tiny_model, "causal_trace", settings=given)
    alone = run(tiny_model, "causal_trace", settings=given | {"protocol.window": 0.01}).tables["causal_trace.cells"]
    expected = alone.query("kind == 'mlp' and in_subject and layer == 0")["probability"].item()
    assert result.metric("causal_trace.mlp0").value == pytest.approx(expected, rel=1e-4)
    assert result.metric("causal_trace.noised").value < 0.95 * result.metric("causal_trace.clean").value
    assert "no peak" in result.metric("causal_trace.mlp_peak").note
    assert result.tables["causal_trace.prompts"]["mlp_layer"].isna().all()


def test_zero_noise_has_no_peak(tiny_model):
    result = run_plain(tiny_model, "causal_trace", {"prompt": "ba ko li", "answer": "mu", "noise": 0})
    assert "nothing to recover" in result.metric("causal_trace.mlp_peak").note
    assert result.tables["causal_trace.words"]["candidate"].tolist() == [True, True, False]
