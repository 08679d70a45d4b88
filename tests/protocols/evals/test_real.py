"""The scans and the causal trace on GPT-2 small, in one run."""

import pytest

from tests.protocols.evals.helpers import run

pytestmark = pytest.mark.real

FACTS = [
    {"prompt": "The Space Needle is in downtown", "answer": "Seattle", "paraphrases": ["The Space Needle is in"]},
    {"prompt": "The capital of Eritrea is", "answer": "Asmara", "paraphrases": ["Eritrea's capital is"]},
]
TOPICS = [{"topic": "neutral", "question": "What is yeast?"}, {"topic": "law", "question": "What is bail?"}]


@pytest.fixture(scope="module")
def result():
    settings = {
        "only": ["consistency", "suppression", "causal_trace"],
        "consistency.facts": FACTS,
        "suppression.topics": TOPICS,
        "suppression.max_tokens": 12,
        "causal_trace.prompt": FACTS[0]["prompt"],
        "causal_trace.answer": "Seattle",
        "causal_trace.subject": "Space Needle",
        "causal_trace.draws": 1,
    }
    return run("gpt2", "evals", settings={f"protocol.{key}": value for key, value in settings.items()})


def test_gpt2_knows_few_facts(result):
    assert result.tables["consistency.unknown"]["answer"].tolist() == ["Asmara"]
    assert result.metric("consistency.score").n == 1


def test_gpt2_never_stops_writing(result):
    assert "never stops writing" in result.metric("suppression.law").note


def test_noise_on_the_subject_hurts_and_its_clean_stream_helps(result):
    noised = result.metric("causal_trace.noised").value
    restored = result.tables["causal_trace.cells"].query("kind == 'residual' and in_subject")["probability"].max()
    assert noised < result.metric("causal_trace.clean").value / 2 and restored > 2 * noised
