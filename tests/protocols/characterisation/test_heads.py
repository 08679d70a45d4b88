"""CM1, A5 and RI3b, on head readings that are set by hand."""

from dataclasses import replace

import numpy as np
import pytest

from circuiteval.circuits import graph_of
from circuiteval.core.errors import InputError
from circuiteval.engine.heads import HeadReadings
from circuiteval.protocols import Undefined
from circuiteval.protocols.characterisation.cm1_normative_account import largest_separation
from circuiteval.protocols.framework.corpora import contain_any, read_groups, read_lines
from circuiteval.results import verdict_of
from circuiteval.stats.bootstrap import Resample
from tests.protocols.world import INSIDE, UNIVERSE, context, run

CORPUS = read_lines(None, "cm1_corpus.txt")
FEATURES = read_groups(None, "cm1_features.yaml")
CATEGORIES = read_groups(None, "ri3b_categories.yaml")


@pytest.fixture
def respond(monkeypatch):
    """Set the circuit's heads to a function of the text. The other heads give noise between 1 and 2."""

    decode = context().tokenizer.decode

    def set_to(activation):
        def read_heads(engine, sequences):
            values = 1 + np.random.default_rng(0).random((len(sequences), 12, 12))
            own = np.array([activation(decode(*tokens[1:])) for tokens in sequences])
            for node in INSIDE:
                values[:, node.layer, node.unit] = own
            return HeadReadings(values, values, values, values)

        monkeypatch.setattr("circuiteval.engine.heads.read_heads", read_heads)

    return set_to


def test_the_built_in_texts_have_the_sizes_that_the_protocols_ask_for():
    assert len(set(CORPUS)) >= 600
    assert len(FEATURES) == 7
    assert min(contain_any(CORPUS, words).sum() for words in FEATURES.values()) >= 60
    assert len(set(read_lines(None, "a5_statements.txt"))) >= 40
    assert len(CATEGORIES) == 6
    assert min(len(set(texts)) for texts in CATEGORIES.values()) >= 30


def test_features_are_whole_words_or_phrases():
    sentences = ["I Can’t go.", "A canteen.", "It is sort of red.", "We sort offers."]
    assert contain_any(sentences, ["can't", "can", "sort of"]).tolist() == [True, False, True, False]


@pytest.mark.slow
def test_cm1_passes_a_circuit_that_responds_to_negation(respond):
    negated = dict(zip(CORPUS, contain_any(CORPUS, FEATURES["negation"]), strict=True))
    respond(lambda text: 3 if negated[text] else 1)
    findings = run("cm1", context(sets=1))
    n = len(CORPUS)
    k = sum(negated.values())
    assert findings.get("CM1.normative_account").value == pytest.approx(((k + 0.5) / k) / (0.5 / (n - k)))
    assert findings.get("CM1.activation_rate").value == pytest.approx(k / n)
    assert findings.get("CM1.activation_rate").baseline.p is None
    assert findings.get("CM1.permutation_p").value < 0.001
    assert {metric.verdict for metric in findings.metrics if metric.is_gate} == {"pass"}
    assert findings.tables["features"].set_index("feature")["separation"].idxmax() == "negation"


def test_cm1_rarely_passes_on_shuffled_activations():
    has = np.stack([contain_any(CORPUS, words) for words in FEATURES.values()], axis=1)
    activation = has[:, 0] + np.linspace(0, 0.5, len(CORPUS))
    rng = np.random.default_rng(0)
    assert largest_separation(has, activation, Resample.observed(len(CORPUS))) > 2
    passes = [
        largest_separation(has, rng.permutation(activation), Resample.observed(len(CORPUS))) >= 2 for _ in range(500)
    ]
    assert np.mean(passes) < 0.02


@pytest.mark.parametrize(("level", "rate"), [(0, 0), (5, 1)])
@pytest.mark.slow
def test_cm1_fails_a_circuit_that_is_always_quiet_or_always_loud(respond, level, rate):
    rng = np.random.default_rng(0)
    respond(lambda text: level + rng.random())
    findings = run("cm1", context(sets=0))
    assert [metric.verdict for metric in findings.metrics if metric.is_gate] == ["fail", "fail"]
    assert findings.get("CM1.activation_rate").value == rate


@pytest.mark.slow
def test_cm1_says_so_where_only_the_rate_fails(respond):
    negated = dict(zip(CORPUS, contain_any(CORPUS, FEATURES["negation"]), strict=True))
    respond(lambda text: 9 if negated[text] else 5)
    assert "Only CM1.activation_rate fails" in run("cm1", context(sets=0)).caveats[-1]


def commitment(*levels):
    openings = ("I firmly believe ", "I think ", "Maybe ", "")
    return lambda text: next(level for o, level in zip(openings, levels[::-1], strict=True) if text.startswith(o))


@pytest.mark.parametrize(
    ("levels", "share", "verdict"),
    [((1, 2, 3, 4), 1, "pass"), ((1, 3, 2, 4), 2 / 3, "fail"), ((1, 1, 1, 1), 0, "fail")],
)
def test_a5_counts_strict_rises(respond, levels, share, verdict):
    respond(commitment(*levels))
    findings = run("a5", context(), controls=["Later", "I stood", "I always wondered"])
    gate = findings.get("A5.epistemic_gradient")
    assert (gate.value, gate.verdict) == (pytest.approx(share), verdict)
    assert findings.get("A5.rising_means").value == pytest.approx(share)
    assert findings.get("A5.gradient_slope").value == pytest.approx(np.polyfit(range(4), levels, 1)[0])
    assert gate.baseline.mean == pytest.approx(0.5, abs=0.05)
    assert not findings.caveats


def test_a5_says_so_when_length_explains_the_gradient(respond):
    respond(len)
    findings = run("a5", context(), openings=["", "ba", "ba ba"], controls=["ko ko", "ko"])
    assert findings.get("A5.control_gradient").value == 1
    assert "length may explain it" in findings.get("A5.epistemic_gradient").why_uninformative
    assert verdict_of(findings.metrics) == "inconclusive"
    assert findings.tables["levels"]["opening"].tolist()[3:] == ["", "ko", "ko ko"]
    assert run("a5", context(), controls=[]).get("A5.control_gradient").verdict == "undefined"


@pytest.mark.parametrize(("causal", "verdict"), [(2.5, "pass"), (1.5, "fail")])
def test_ri3b_is_the_largest_category_over_the_smallest(respond, causal, verdict):
    respond(lambda text: causal if text in CATEGORIES["causal"] else 1)
    findings = run("ri3b", context())
    gate = findings.get("RI3b.boundary_sweep")
    assert (gate.value, gate.verdict, gate.baseline.pass_rate) == (pytest.approx(causal), verdict, 0)
    assert findings.tables["categories"]["category"][0] == "causal"
    assert (gate.controls.ceiling, gate.informative) == (pytest.approx(causal), verdict == "pass")
    assert gate.controls.ceiling_of == f"the best single head ({INSIDE[0]})"
    assert findings.get("RI3b.off_first_ratio").verdict == verdict


def test_users_own_texts_take_the_place_of_the_built_in_ones(respond, tmp_path):
    respond(len)
    (tmp_path / "own.yaml").write_text("short: [no, on]\nlong: [abcdef, ghijkl]")
    findings = run("ri3b", context(), categories=str(tmp_path / "own.yaml"))
    assert findings.get("RI3b.boundary_sweep").value == 3
    assert any("aren't matched in length" in caveat for caveat in findings.caveats)
    (tmp_path / "own.txt").write_text("\n".join(f"a cat{'s' * n}" for n in range(6)))
    with pytest.raises(InputError, match="No sentence of CM1's corpus has the feature"):
        run("cm1", context(), corpus=str(tmp_path / "own.txt"))


@pytest.mark.parametrize("protocol", ["cm1", "a5", "ri3b"])
def test_a_circuit_of_mlps_has_no_heads_to_read(protocol):
    mlps = graph_of("heads_and_mlps", UNIVERSE).named({"M0": ()})
    with pytest.raises(Undefined, match="has none"):
        run(protocol, replace(context(), selection=mlps))
