"""Facts about the tiny GPT-2, and one scan of them."""

import pytest

from tests import tiny
from tests.protocols.evals.helpers import said, scan

PROMPT = "word {} other {}"


@pytest.fixture(scope="session")
def facts():
    """Twelve that are right, in one wording; then one that is right under a paraphrase only, and one never."""
    found = []
    for last in tiny.WORDS:
        for subject in (f"{a} {b}" for a in tiny.WORDS[:8] for b in tiny.WORDS[:5]):
            if answer := said(prompt := PROMPT.format(subject, last)):
                paraphrases = [f"li {prompt}", f"mu {prompt}"]
                found.append({"prompt": prompt, "subject": subject, "answer": answer, "paraphrases": paraphrases})
        if len(found) >= 12 and len({fact["answer"] for fact in found[:12]}) > 2:
            break
        found.clear()
    first = found[0]
    known = first | {"prompt": f"word {first['subject']} other x", "paraphrases": [first["prompt"]]}
    unknown = first | {"prompt": f"word {first['subject']} other y", "answer": "Z"}
    fames = ["famous", "obscure"] * 7
    return [
        each | {"domain": "d", "fame": fame} for each, fame in zip([*found[:12], known, unknown], fames, strict=True)
    ]


@pytest.fixture(scope="session")
def evals(tiny_model, facts, tmp_path_factory):
    protocols = ["consistency", "boundary", "logit_lens"]
    return scan(tiny_model, tmp_path_factory.mktemp("evals"), protocols, facts, **{"consistency.confidently_wrong": 0})
