"""The last paragraph of the methods: the intervals, the rules of the claims, the random sets and the software."""

from collections import defaultdict
from collections.abc import Iterator

from circuiteval.core import counted, listed
from circuiteval.reporting.prose import formatting
from circuiteval.reporting.prose.methods_setup import Sentences
from circuiteval.results import Baseline, Metric, Result
from circuiteval.results.controls import KINDS_OF_SET
from circuiteval.results.setup import present
from circuiteval.stats import LEVEL
from circuiteval.stats.jackknife import MIN_FAMILIES

ACROSS_TEMPLATES = (
    "They draw copies of a prompt together, and hold for these templates only. Intervals across templates, for "
    "means and continuous functions of means, are jackknife t intervals that leave out each of the "
    "{} templates in turn, with all its variants, and are cut to the metric's range; a share has "
    "Wilson's interval at that variance. A gate is borderline if either includes its threshold."
)
CONTROLS = (
    "A pass was called uninformative if the empty circuit or half of the random sets passed too, and a fail if the "
    "best that a circuit could do failed too. A test's verdict was then that of the gate's companion, or inconclusive."
)
CLAIMS = (
    "A claim was called supported if its defining figure passed with an interval over prompts that left out the "
    "threshold, beat the random sets at p ≤ 0.05, and no other test clearly counted against it."
)


def intervals(result: Result) -> Sentences:
    if not any(metric.ci for metric in result.metrics):
        return
    prompts = result.setup.prompts
    items = "prompts or other items, paired across runs" if prompts else "the items scored"
    method = f"percentile bootstrap intervals from {result.setup.job.resamples} resamples of {items}"
    yield "bootstrap", f"Intervals are {LEVEL:.0%} {method}."
    if any(metric.ci_method == "wilson" for metric in result.metrics):
        yield "wilson", "A share of items, such as an accuracy, has Wilson's interval instead."
    if prompts and prompts.families is not None:
        too_few = (
            f"The prompts have {counted(prompts.families, 'template')}, too few for an interval that holds for others."
        )
        yield "templates", too_few if prompts.families < MIN_FAMILIES else ACROSS_TEMPLATES.format(prompts.families)


def rules(result: Result) -> Sentences:
    if any(metric.informative is not None for metric in result.metrics):
        yield "controls", CONTROLS
    if tests := [(claim.name, claim.test) for claim in result.claims if claim.test]:
        yield "claims", CLAIMS
    for name, test in tests:
        passing = f", which had to be {formatting.threshold_of(test)}" if test.passes_at else ""
        yield "claims", f"The claim that the circuit is {name} was defined by {test.id}{passing}."


def baselines(result: Result) -> Sentences:
    if (circuit := result.setup.circuit) is None:
        return
    kind = f"{circuit.selection.graph.noun} set"
    if not (sets := result.settings.baseline_sets):
        yield "random", f"No baseline of random {kind}s was drawn."
        return
    like = circuit.selection.graph.words.random_sets[circuit.match]
    yield (
        "random",
        f"Unless stated otherwise, a random baseline is {counted(sets, kind)} with {like}, and scored on the same "
        "items; p is (1 + sets at least as good) / (1 + sets).",
    )
    yield from (("exceptions", sentence) for sentence in _other_baselines(result, sets))


def software(result: Result) -> Sentences:
    setup = result.setup
    yield "seed", f"All draws came from the seed {setup.job.seed}."
    if engine := setup.engine:
        checked = ""
        if engine.name == "fast" and engine.discrepancy:
            checked = (
                f", whose log-probabilities were within {engine.discrepancy:.1e} of the plain executor's on a sample"
            )
        yield "engine", f"The model ran on {engine.device}, with the {engine.name} engine{checked}."
    others = [f"{name} {version}" for name, version in setup.job.versions.items() if name != "circuiteval"]
    yield "versions", f"We used circuiteval {setup.job.versions['circuiteval']}, with {listed(others)}."
    hashes = [f"the model's revision is {present(setup.model).revision}"]
    hashes += [f"the circuit's hash is {setup.circuit.hash}"] if setup.circuit else []
    hashes += [f"the prompts' hash is {setup.prompts.hash}"] if setup.prompts else []
    yield "hashes", f"For reproduction, {listed(hashes)}."


def _other_baselines(result: Result, sets: int) -> Iterator[str]:
    """Describe the random sets of the protocols that didn't run `sets` of them on all their items."""
    labels_by_sets = defaultdict(list)
    for name in result.verdicts:
        own = [metric for metric in result.metrics if metric.protocol == name]
        ran = tuple(dict.fromkeys(_sets_run(random, metric) for metric in own for random in metric.baselines))
        if set(ran) - {counted(sets, "set")}:
            labels_by_sets[ran].append(result.protocols[name].label)
    for ran, labels in labels_by_sets.items():
        yield f"In {listed(labels)}, the circuit was compared with {listed(ran)}."


def _sets_run(random: Baseline, metric: Metric) -> str:
    noun = f"{KINDS_OF_SET[random.match]} set" if random.match and len(metric.baselines) > 1 else "set"
    sets = counted(random.sets + random.dropped, noun)
    return f"{sets} on a seeded subset of {random.prompts} items" if formatting.is_on_subset(random, metric) else sets
