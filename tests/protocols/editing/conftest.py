import pytest

from tests import tiny
from tests.protocols.editing.helpers import ROME, edited
from tests.protocols.evals.helpers import facts_it_knows, write_rows


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("".join(f"{prompt.text}\n" for prompt in tiny.prompts(n=64, seed=5, lengths=(7, 9))))
    return path


@pytest.fixture(scope="session")
def small(corpus, tmp_path_factory):
    """Settings with a short corpus, and facts that the tiny GPT-2 knows. The first is the one that is edited."""
    own = {"prompt": ROME["prompt"], "answer": "ti", "paraphrases": ["pa li mu ko", "li mu ko", "du li mu ne"]}
    rows = [own, *({"prompt": fact["prompt"], "answer": fact["answer"]} for fact in facts_it_knows(4))]
    other = {"prompt": "ba", "answer": "zzz", "domain": "other"}
    return {"corpus": corpus, "facts": write_rows(tmp_path_factory.mktemp("facts") / "facts.jsonl", [*rows, other])}


@pytest.fixture(scope="session")
def rome(tiny_model, small, tmp_path_factory):
    """A stored edit of the tiny GPT-2."""
    return edited(tiny_model, tmp_path_factory.mktemp("rome"), **ROME, **small)
