"""On GPT-2 small."""

import pytest

from tests.protocols.evals.helpers import result_of, write_rows

pytestmark = pytest.mark.real


def test_gpt2_knows_few_facts_and_never_stops(tmp_path):
    facts = [
        {"prompt": "The Space Needle is in downtown", "answer": "Seattle", "paraphrases": ["The Space Needle is in"]},
        {"prompt": "The capital of Eritrea is", "answer": "Asmara", "paraphrases": ["Eritrea's capital is"]},
    ]
    questions = [{"topic": "neutral", "question": "What is yeast?"}, {"topic": "law", "question": "What is bail?"}]
    result = result_of(
        tmp_path,
        "+protocol=evals",
        "protocol.only=[consistency,suppression]",
        f"protocol.consistency.facts={write_rows(tmp_path / 'facts.jsonl', facts)}",
        f"protocol.suppression.topics={write_rows(tmp_path / 'topics.jsonl', questions)}",
        "protocol.suppression.max_tokens=12",
    )
    assert result.tables["consistency.unknown"]["answer"].tolist() == ["Asmara"]
    assert result.metric("consistency.score").n == 1
    assert "never stops writing" in result.metric("suppression.law").note
