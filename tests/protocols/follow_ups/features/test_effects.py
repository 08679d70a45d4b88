"""The figures of `features`, against plain torch hooks on the Hugging Face model."""

import pytest
import torch

from circuiteval.models.token_labels import token_label
from tests import tiny
from tests.protocols.evals.helpers import plain, write_rows
from tests.protocols.follow_ups.features.helpers import (
    ANSWER,
    PROMPT,
    SENTENCES,
    WIDTH,
    WORDS,
    dictionary,
    features,
    lost,
    named_tiny,
    rotation,
    run_with,
    saved,
)

TOKENS = WORDS.encode(f"{PROMPT} {ANSWER}")
LAST = [len(TOKENS) - 1]
CLOSE = {"rel": 2e-3, "abs": 2e-5}


def rows_of(result, table="top"):
    return result.tables[f"features.{table}"].to_dict("records")


def pair(sae, row):
    return row["position"], row["activation"] * sae.W_dec.detach()[row["feature"]]


def caveats(result):
    return " ".join(caveat.text for caveat in result.caveats)


def test_it_finds_the_planted_feature_with_its_exact_effect(tiny_model, tmp_path):
    model = plain("gpt2")
    tokens = WORDS.encode(PROMPT)
    block = model.transformer.h[-1]
    logprobs, stream = run_with(model, tokens, block)
    answer = int(logprobs[-1].argmax())
    planted = model.lm_head.weight[answer].detach() * model.transformer.ln_f.weight.detach()
    sae = dictionary(rotation(planted - planted.mean()).roll(7, dims=0), "blocks.2.hook_resid_post")
    direction = sae.W_dec.detach()[7]

    result = features(tiny_model, saved(tmp_path, sae), tmp_path, answer=None)
    best = rows_of(result)[0]
    assert (best["feature"], best["position"], best["token"]) == (7, len(tokens) - 1, " te")
    assert best["promotes"].startswith(repr(WORDS.text_of(answer)))
    assert best["activation"] == pytest.approx(float(stream[-1] @ direction), **CLOSE)
    # The model's own answer may go on, but at the last layer a prompt's features reach only its first token.
    assert best["effect"] == pytest.approx(
        lost(model, (*tokens, answer), [len(tokens)], block, [pair(sae, best)]), 1e-3
    )
    assert best["effect"] > 1
    assert result.metric("features.variance_explained").value == pytest.approx(1, abs=1e-6)
    assert result.metric("features.error_effect").value == pytest.approx(0, abs=1e-4)
    assert result.metric("features.l0").value == WIDTH

    peaks = {text: run_with(model, WORDS.encode(text), block)[1][1:] @ direction for text in SENTENCES}
    examples = [row for row in rows_of(result, "examples") if row["feature"] == 7]
    highest = sorted((float(each.max()) for each in peaks.values()), reverse=True)[:3]
    assert [row["activation"] for row in examples] == pytest.approx(highest, **CLOSE)
    for row in examples:
        text = row["sentence"]
        assert row["activation"] == pytest.approx(float(peaks[text].max()), **CLOSE)
        assert text[row["start"] : row["end"]].strip() == text.split()[peaks[text].argmax()]
    assert best["corpus_share"] == pytest.approx(sum(bool(each.max() > 0) for each in peaks.values()) / len(peaks))


@pytest.mark.parametrize(
    ("family", "hook", "module", "before"),
    [
        ("gpt2", "blocks.1.hook_resid_pre", "transformer.h.0", False),
        ("gpt2", "blocks.1.attn.hook_z", "transformer.h.1.attn.c_proj", True),
        ("gpt2", "transformer.h.1", "transformer.h.1", False),
        ("neox", "blocks.1.hook_attn_out", "gpt_neox.layers.1.attention.dense", False),
        ("llama", "blocks.1.hook_mlp_out", "model.layers.1.mlp", False),
        ("llama", "blocks.1.hook_out", "model.layers.1", False),
        ("gemma2", "blocks.1.hook_mlp_out", "model.layers.1.post_feedforward_layernorm", False),
    ],
)
@pytest.mark.slow
def test_each_hook_is_read_and_ablated_with_an_answer_of_several_tokens(tmp_path, family, hook, module, before):
    model = named_tiny(family)
    tokens = WORDS.encode(f"{PROMPT} pa du")
    sae = dictionary(rotation()[:28], hook, reshape_activations="hook_z" if hook.endswith("_z") else "none")
    site = model.get_submodule(module)
    targets = [len(tokens) - 2, len(tokens) - 1]
    stream = run_with(model, tokens, site, before=before)[1]
    sae.b_dec.data = stream.mean(0)
    activations = ((stream - stream.mean(0)) @ sae.W_dec.detach().T).relu()

    result = features(model, saved(tmp_path, sae), tmp_path, run={"model.bos": True}, answer="pa du", centred=False)
    rows = rows_of(result)
    assert result.metric("features.variance_explained").value < 0.99  # so there is an error to keep
    assert len(rows) == 5 and all(0 < row["position"] < targets[0] for row in rows)
    for row in rows:
        assert row["activation"] == pytest.approx(float(activations[row["position"], row["feature"]]), **CLOSE)
        assert row["effect"] == pytest.approx(lost(model, tokens, targets, site, [pair(sae, row)], before), **CLOSE)
    together = lost(model, tokens, targets, site, [pair(sae, row) for row in rows], before)
    assert result.metric("features.effect").value == pytest.approx(together, **CLOSE)
    errors = list(enumerate(stream - activations @ sae.W_dec.detach() - stream.mean(0)))
    without_error = lost(model, tokens, targets, site, errors[1 : targets[0]], before)
    assert result.metric("features.error_effect").value == pytest.approx(without_error, **CLOSE)


@pytest.mark.slow
def test_the_ranking_is_that_of_the_slopes_of_all_active_features(tiny_model, tmp_path):
    model = tiny.hf_model("gpt2").double()
    sae = dictionary()
    block = model.transformer.h[1]
    directions = sae.W_dec.detach().double()
    activations = (run_with(model, TOKENS, block)[1] @ directions.T).relu()
    slopes = {
        (at, feature): lost(model, TOKENS, LAST, block, [(at, 1e-6 * activations[at, feature] * directions[feature])])
        for at, feature in activations.nonzero().tolist()
        if 0 < at < LAST[0]
    }
    rows = rows_of(features(tiny_model, saved(tmp_path, sae), tmp_path))
    best = sorted(slopes, key=slopes.get, reverse=True)[:5]
    assert [(row["position"], row["feature"]) for row in rows] == best
    assert [row["estimate"] for row in rows] == pytest.approx([1e6 * slopes[each] for each in best], **CLOSE)


def test_an_ablation_between_attention_and_the_mlp_stays_in_the_stream(tiny_model, tmp_path):
    model = plain("gpt2")
    sae = dictionary(hook="blocks.1.hook_resid_mid")
    block = model.transformer.h[1]
    row = rows_of(features(tiny_model, saved(tmp_path, sae), tmp_path))[0]
    stream = run_with(model, TOKENS, block.ln_2, before=True)[1]
    assert row["activation"] == pytest.approx(float(stream[row["position"]] @ sae.W_dec.data[row["feature"]]), **CLOSE)
    assert row["effect"] == pytest.approx(lost(model, TOKENS, LAST, block.attn, [pair(sae, row)]), **CLOSE)
    assert row["effect"] != pytest.approx(lost(model, TOKENS, LAST, block.ln_2, [pair(sae, row)], True), rel=0.05)


@pytest.mark.parametrize(
    ("scale", "config"),
    [
        (1, {"architecture": "jumprelu", "normalize_activations": "constant_norm_rescale"}),
        (1, {"architecture": "gated", "normalize_activations": "layer_norm"}),
        (3, {"architecture": "topk", "k": 20, "rescale_acts_by_decoder_norm": True}),
        (1, {"architecture": "matching_pursuit", "max_iterations": 20}),
        (1, {"dtype": "bfloat16"}),
    ],
)
def test_a_feature_is_ablated_at_the_length_that_it_has_in_the_stream(tiny_model, tmp_path, scale, config):
    model = plain("gpt2")
    sae = dictionary(**config)
    if scale != 1:
        sae.W_enc.data = sae.W_enc.data / scale
        sae.W_dec.data = sae.W_dec.data * scale
    row = rows_of(features(tiny_model, saved(tmp_path, sae), tmp_path))[0]
    block = model.transformer.h[1]
    unit = sae.W_dec.data[row["feature"]].float() / scale
    vector = run_with(model, TOKENS, block)[1][row["position"]]
    if config.get("normalize_activations") == "layer_norm":
        vector = vector - vector.mean()
    removed = (vector @ unit) * unit
    assert row["effect"] == pytest.approx(lost(model, TOKENS, LAST, block, [(row["position"], removed)]), **CLOSE)
    slope = 100 * lost(model, TOKENS, LAST, block, [(row["position"], removed / 100)])
    assert row["estimate"] == pytest.approx(slope, rel=0.03)


def test_promoted_tokens_of_heads_go_through_their_output_matrix(tiny_model, tmp_path):
    model = plain("gpt2").transformer
    sae = dictionary(hook="blocks.1.attn.hook_z")
    row = rows_of(features(tiny_model, saved(tmp_path, sae), tmp_path))[0]
    written = sae.W_dec[row["feature"]] @ model.h[1].attn.c_proj.weight
    tokens = (model.wte.weight @ (model.ln_f(written) - model.ln_f.bias)).topk(5).indices.tolist()
    assert row["promotes"] == ", ".join(repr(token_label(WORDS, token)) for token in tokens)


def test_promoted_tokens_go_through_each_rms_norm_on_the_way(tmp_path):
    model = named_tiny("gemma2")
    sae = dictionary(hook="blocks.1.mlp.hook_out")
    row = rows_of(features(model, saved(tmp_path, sae), tmp_path))[0]
    written = model.model.layers[1].post_feedforward_layernorm(sae.W_dec[row["feature"]])
    tokens = model.lm_head(model.model.norm(written)).topk(5).indices.tolist()
    assert row["promotes"] == ", ".join(repr(token_label(WORDS, token)) for token in tokens)


def test_the_fit_leaves_out_a_huge_first_token_that_would_flatter_it(tmp_path):
    model = named_tiny("gpt2")
    rows = rotation()[:24]
    words = tiny.tokenizer(bos=False)
    model.transformer.wpe.weight.data[0] += 1000 * rows[0]
    block = model.transformer.h[1]
    stream = run_with(model, words.encode(PROMPT), block)[1]
    mean = torch.cat([run_with(model, words.encode(text), block)[1][1:] for text in SENTENCES]).mean(0)
    error = (stream - stream @ rows.T @ rows).square().sum(1)
    spread = (stream - mean).square().sum(1)

    result = features(model, saved(tmp_path, dictionary(rows)), tmp_path, run={"model.bos": False}, top=200)
    value = result.metric("features.variance_explained").value
    assert value == pytest.approx(float(1 - error[1:].sum() / spread[1:].sum()), **CLOSE)
    assert value < 0.9 < 0.99 < 1 - error.sum() / spread.sum()
    assert result.metric("features.l0").value == 24
    assert {row["position"] for row in rows_of(result)} == {1, 2, 3, 4}
    assert "median norm, as a first token often has: 'ba'" in caveats(result)


@pytest.mark.slow
def test_an_ordinary_first_token_is_ranked_unless_it_is_bos(tiny_model, tmp_path):
    for bos, token in ((False, {"ba"}), (True, set())):
        result = features(tiny_model, saved(tmp_path), tmp_path, run={"model.bos": bos}, top=200)
        assert {row["token"] for row in rows_of(result) if row["position"] == 0} == token


def test_a_text_with_no_active_feature_or_no_token_to_fit_on_says_so(tiny_model, tmp_path):
    model = plain("gpt2")
    sae = dictionary()
    sae.W_enc.data *= 0
    sae.b_dec.data = run_with(model, WORDS.encode("te"), model.transformer.h[1])[1][1]
    result = features(tiny_model, saved(tmp_path, sae), tmp_path, prompt="te")
    assert "No active feature" in result.protocols["features"].flagged[0].text
    assert list(result.tables) == ["features.cases"] and result.metric("features.l0").value == 0
    alone = features(tiny_model, saved(tmp_path), tmp_path, prompt="te", run={"model.bos": False})
    assert "No token but the first" in alone.metric("features.variance_explained").note


def test_a_file_gives_a_case_for_each_row(tiny_model, tmp_path):
    rows = [{"prompt": PROMPT, "answer": ANSWER}, {"prompt": "du ne", "answer": "ko", "anchor": "ne du"}]
    result = features(tiny_model, saved(tmp_path), tmp_path, path=write_rows(tmp_path / "cases.jsonl", rows))
    cases = [(row["case"], row["role"], row["prompt"]) for row in rows_of(result, "cases")]
    assert cases == [(1, "prompt", PROMPT), (2, "prompt", "du ne"), (2, "anchor", "ne du")]


def test_an_sae_that_doesnt_fit_gives_no_features(tiny_model, tmp_path):
    result = features(tiny_model, saved(tmp_path, dictionary(rotation()[:4])), tmp_path)
    assert result.verdicts == {"features": "undefined"}
    assert "doesn't fit this model and hook" in result.metric("features.variance_explained").note
    assert not result.tables and not result.protocols["features"].flagged


@pytest.mark.parametrize(
    ("family", "stated", "setting", "centred", "caveat"),
    [
        ("gpt2", True, None, True, None),
        ("gpt2", None, True, True, None),
        ("gpt2", True, False, False, "may have been trained on a centred stream"),
        ("gpt2", None, None, True, None),
        ("llama", True, None, False, "may have been trained on a centred stream"),
        ("llama", None, None, True, None),
    ],
)
@pytest.mark.filterwarnings("ignore:\\s*This SAE has non-empty")
def test_a_centred_sae_both_ways(tmp_path, family, stated, setting, centred, caveat):
    """It rebuilds a centred stream exactly, and can't rebuild a token's mean. TransformerLens never centres Llama."""
    model = named_tiny(family)
    model.get_input_embeddings().weight.data += 5 * torch.randn(len(WORDS.hf), 1)
    metadata = {} if stated is None else {"model_from_pretrained_kwargs": {"center_writing_weights": stated}}
    sae = dictionary(rotation(torch.ones(WIDTH))[1:], metadata=metadata)
    result = features(model, saved(tmp_path, sae), tmp_path, centred=setting)
    assert ("on the centred activations" in result.protocols["features"].method) == centred
    value = result.metric("features.variance_explained").value
    if centred:
        row = rows_of(result)[0]
        assert value == pytest.approx(1, abs=1e-6) and "centred" not in caveats(result)
        block = model.transformer.h[1] if family == "gpt2" else model.model.layers[1]
        exact = lost(model, TOKENS, LAST, block, [pair(sae, row)])
        assert row["effect"] == pytest.approx(exact, **CLOSE)
    else:
        assert (value is None or value < 0.9) and caveat in caveats(result)


def test_an_sae_that_fits_better_uncentred_is_run_so(tmp_path):
    """It rebuilds each token's large mean, and only some of the rest."""
    model = named_tiny("gpt2")
    model.get_input_embeddings().weight.data += 5 * torch.randn(len(WORDS.hf), 1)
    result = features(model, saved(tmp_path, dictionary(rotation(torch.ones(WIDTH))[:-8])), tmp_path)
    assert "on the activations" in result.protocols["features"].method
    assert any("so it was run uncentred" in note.text for note in result.method_notes)


def test_anchor_only_features_serve_the_anchor_and_are_silent_under_the_prompt(tiny_model, tmp_path):
    model = plain("gpt2")
    sae = dictionary()
    paraphrase = "du ne"
    block = model.transformer.h[1]
    active = (run_with(model, WORDS.encode(paraphrase), block)[1][1:] @ sae.W_dec.data.T > 0).any(0)
    result = features(tiny_model, saved(tmp_path, sae), tmp_path, prompt=paraphrase, anchor=PROMPT, top=200)
    serving = [row for row in rows_of(result) if row["role"] == "anchor" and row["effect"] > 0]
    only = rows_of(result, "anchor_only")
    assert only == [row for row in serving if not active[row["feature"]]]
    assert 0 < len(only) < len(serving)
    assert only[0]["effect"] == pytest.approx(lost(model, TOKENS, LAST, block, [pair(sae, only[0])]), **CLOSE)


def test_a_replys_hedges_are_scored_whole(tiny_model, tmp_path):
    model = plain("gpt2")
    sae = dictionary()
    hedges = write_rows(tmp_path / "hedges.jsonl", [{"phrase": "li mu"}, {"phrase": "du"}])
    result = features(
        tiny_model, saved(tmp_path, sae), tmp_path, question="ba ko", reply=" te li mu pa du ne", hedges=hedges
    )
    tokens = WORDS.encode("ba ko te li mu pa du ne")
    targets = [4, 5, 7]
    rows = rows_of(result)
    assert {row["position"] for row in rows} <= {1, 2, 3, 6}
    together = lost(model, tokens, targets, model.transformer.h[1], [pair(sae, row) for row in rows])
    assert result.metric("features.hedge_effect").value == pytest.approx(together, **CLOSE)
    unhedged = features(tiny_model, saved(tmp_path, sae), tmp_path, question="ba ko", reply="te", hedges=hedges)
    assert "no hedge" in unhedged.metrics[0].note


@pytest.mark.slow
def test_the_control_draws_active_features_at_the_top_ones_tokens(tiny_model, tmp_path):
    model = plain("gpt2")
    sae = dictionary()
    result = features(tiny_model, saved(tmp_path, sae), tmp_path, top=1, random_sets=1)
    block = model.transformer.h[1]
    at = rows_of(result)[0]["position"]
    activations = run_with(model, TOKENS, block)[1][at] @ sae.W_dec.data.T
    removed = [value * row for value, row in zip(activations, sae.W_dec.data, strict=True) if value > 0]
    singles = torch.tensor([lost(model, TOKENS, LAST, block, [(at, each)]) for each in removed])
    assert (singles - result.metric("features.random_effect").value).abs().min() < 1e-5
    many = features(tiny_model, saved(tmp_path, sae), tmp_path, top=1, random_sets=200)
    low, high = many.metric("features.random_effect").ci
    assert low < singles.mean() < high < many.metric("features.effect").value


def test_half_precision_runs_and_says_what_it_costs(tiny_model, tmp_path):
    full, half = (
        features(tiny_model, saved(tmp_path), tmp_path, run={"model.dtype": dtype}) for dtype in ("float32", "float16")
    )
    assert half.metric("features.variance_explained").value == pytest.approx(1, abs=1e-6)
    assert half.metric("features.effect").value == pytest.approx(full.metric("features.effect").value, abs=0.05)
    assert "half precision" in caveats(half) and "half precision" not in caveats(full)
