"""The sentences that tell how a circuit was found, for the methods and for the files."""

from circuiteval.core import counted, listed
from circuiteval.prompts import OTHER
from circuiteval.protocols import RunContext
from circuiteval.protocols.discovery.discover import learned, training
from circuiteval.protocols.discovery.discover.candidates import Candidates
from circuiteval.protocols.discovery.discover.finders import METRICS
from circuiteval.protocols.discovery.discover.ranking import Scores
from circuiteval.protocols.discovery.discover.settings import Settings

OVERLAPPING = (
    "Where two positions could fall on one token, the weaker pair scored at most what it added to the stronger."
)
KEPT_TOGETHER = {"prompt": "copies of a prompt", "template": "a template's prompts", "answer": "an answer's prompts"}


def convention(settings: Settings) -> str:
    """Say what a score is."""
    if settings.trains:
        return (
            "its trained score, which has no sign: the higher, the more it is needed to behave as the full model does"
        )
    return settings.finder.describe(settings.metric, settings.steps)


def method(
    seen: RunContext,
    unseen: RunContext,
    settings: Settings,
    candidates: Candidates,
    scores: Scores,
    size: int,
    rule: str,
) -> str:
    """Return the sentences for the methods."""
    noun = seen.graph.pair_noun if candidates.positions else seen.graph.noun
    score = "first-order score" if settings.trains else "score"
    largest = "highest trained" if settings.trains else "largest absolute mean"
    sentences = [
        _sides(seen, unseen, settings),
        _positions(candidates),
        f"Each {noun}'s {score} was {settings.finder.describe(settings.metric, settings.steps)}.",
        OVERLAPPING if candidates.overlaps else "",
        _training(scores.plan, noun) if isinstance(scores, learned.TrainedScores) else "",
        f"The {size:,} with the {largest} scores were {'taken, and pruned' if seen.graph.prunes else 'taken'}.",
        rule,
        "Faithfulness is the circuit-only LD, normalised to be 0 for the empty run and 1 for the full model.",
        "The KL is that of the circuit-only run from the full model, and the agreement is the share of prompts on "
        "which the two have the same top token at each step of the answer.",
    ]
    if scores.resampling:
        sentences.append(
            f"Stability is the mean Jaccard index between the circuits of that size from {scores.resampling}."
        )
    return " ".join(filter(None, sentences))


def _sides(seen: RunContext, unseen: RunContext, settings: Settings) -> str:
    if not unseen.prompts:
        return "The circuit was found and measured on the same prompts: nothing was held out, which flatters it."
    facts = settings.split_by == "prompt" and any(item.prompt.fact for item in seen.prompts.items)
    together = "a fact's phrasings" if facts else KEPT_TOGETHER[settings.split_by]
    return (
        f"The circuit was found on {len(seen.prompts)} of the prompts, and measured on the other "
        f"{len(unseen.prompts)}, which were held out at random with {together} kept "
        "together; each side's ablated values came from its own prompts."
    )


def _training(plan: learned.Plan, noun: str) -> str:
    metric = plan.objective.metric
    loss = "the KL divergence from the full model"
    if metric != "kl":
        loss += (
            f", plus {learned.METRIC_WEIGHT:g} times the distance from that model in {METRICS[metric]}, each as a "
            "share of the empty run's"
        )
    smallest, largest = plan.sizes
    return (
        "The logs of their absolute values were then trained as a Matryoshka mask (arXiv 2609.25518), by Adam at "
        f"{training.LEARNING_RATE:g} for {counted(plan.steps, 'step')} of {training.PROMPTS_PER_STEP} prompts. Each "
        f"step kept from {smallest:,} to {counted(largest, noun)}, drawn log-uniformly, through soft gates in the "
        f"first half and hard ones in the second, while the rate fell to 0. The loss was {loss}. The "
        "scores were averaged over the last quarter of the steps."
    )


def _positions(candidates: Candidates) -> str:
    if not candidates.positions:
        return ""
    if candidates.covers_all_tokens:
        return f"The positions were {listed([*candidates.positions[:-1], f'all other tokens as one ({OTHER})'])}."
    return (
        f"The {candidates.graph.plural} were ranked at {listed(candidates.positions)}, and ablated at all other tokens."
    )
