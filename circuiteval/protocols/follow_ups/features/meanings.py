"""What a feature seems to stand for: the tokens that it promotes, and the sentences that excite it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from circuiteval.core import InputError, note_method
from circuiteval.engine import analyses
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import Tokens
from circuiteval.protocols.framework.corpora import encode_texts, read_lines

MOST_SENTENCES = 20_000
PROMOTED = 5
EXAMPLES = 3


def read_corpus(path: str | None, tokenizer: Tokenizer) -> tuple[list[str], list[Tokens]]:
    """Return the distinct sentences of the user's or the built-in corpus, and their tokens."""
    sentences = list(dict.fromkeys(read_lines(path, "cm1_corpus.txt")))
    if len(sentences) > MOST_SENTENCES:
        raise InputError(f"{path} has {len(sentences):,} sentences. Give {MOST_SENTENCES:,} at most.")
    encoded = encode_texts(sentences, tokenizer)
    if max(map(len, encoded)) < 2:
        raise InputError(f"Each line of {path} is a single token. Give whole sentences.")
    return sentences, encoded


def meanings(
    reader: "analyses.features.FeatureReader",
    sae: "analyses.sae_loading.Sae",
    tokenizer: Tokenizer,
    features: Sequence[int],
    survey: "analyses.features.Survey",
) -> pd.DataFrame:
    """Return a row for each feature. `corpus_share` is the share of sentences in which it is active."""
    promoted = reader.promoted(features, PROMOTED)
    if promoted is None:
        note_method("The residual stream doesn't end in a norm and the unembedding, so no promoted tokens are given.")
    columns = {
        "feature": features,
        "promotes": ""
        if promoted is None
        else [", ".join(repr(token_label(tokenizer, token)) for token in tokens) for tokens in promoted.tolist()],
        "corpus_share": (survey.peak > 0).mean(axis=0),
        "neuronpedia": [sae.link(feature) for feature in features],
    }
    return pd.DataFrame(columns)


def examples(
    tokenizer: Tokenizer, sentences: Sequence[str], features: Sequence[int], survey: "analyses.features.Survey"
) -> pd.DataFrame:
    """Return each feature's top sentences, each with the span of the token at which the feature is highest."""
    rows = []
    for column, feature in enumerate(features):
        peaks = survey.peak[:, column]
        for i in [i for i in np.argsort(-peaks, kind="stable")[:EXAMPLES] if peaks[i] > 0]:
            start, end = tokenizer.spans(sentences[i])[survey.peak_position[i, column]]
            rows.append(
                {"feature": feature, "activation": peaks[i], "sentence": sentences[i], "start": start, "end": end}
            )
    return pd.DataFrame(rows)
