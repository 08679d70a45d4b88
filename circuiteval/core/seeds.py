"""Every random stream. Each use of a run's seed has its own, and changing a value here changes published figures."""

import random
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    PROMPT_SUBSET = 1
    DONORS = 2
    BOOTSTRAP = 4
    RANDOM_SETS = 5
    TRACE_NOISE = PERMUTATIONS = 6  # no figure depends on both
    PADDING = 7
    PROBE_SAMPLE = 9
    RANDOM_RANKINGS = 11
    LEFT_OUT_EDGES = 12
    HELD_OUT = 13
    FOLDS = 14
    STABILITY = 15
    REPLICATES = 16
    TESTED_MEMBERS = 17
    REFERENCES = 18
    REMOVED_SETS = 19
    FIT_BATCHES = 20
    RESTORED_ALONE = 21
    TRAINING = 30


class SetsFor(IntEnum):
    """Independent series of random sets, within `Stream.RANDOM_SETS`."""

    BASELINE = 0
    PERCENTILE = 1
    COMPOSITION = 2


def generator(seed: int, stream: Stream, *within: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *within])


def named_generator(seed: int, *names: object) -> random.Random:
    """Return a generator seeded by names, so that a template's draws don't depend on its place in a file."""
    return random.Random(" ".join(map(str, (seed, *names))))
