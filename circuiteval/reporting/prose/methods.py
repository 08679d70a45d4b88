"""The methods, in prose: every choice behind a result's numbers, from what the result itself records."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath

from circuiteval.core import counted, listed
from circuiteval.core.positions import names_in
from circuiteval.engine.ablations.methods import OptimalAblation, ablation_from
from circuiteval.reporting.prose import formatting, run_view
from circuiteval.reporting.prose.protocol_prose import rule_of, settings_in_words
from circuiteval.reporting.prose.sweep_view import conditions
from circuiteval.results import Baseline, Metric, Result, naming, selection_of
from circuiteval.results.judge import KINDS_OF_SET
from circuiteval.results.setup import present
from circuiteval.results.sweep import Setting, Sweep
from circuiteval.stats import LEVEL
from circuiteval.stats.jackknife import MIN_FAMILIES

# A topic and a sentence about it. A sweep's methods put the jobs' sentences on one topic side by side.
Sentences = Iterator[tuple[str, str]]
Section = Callable[[Result], Sentences] | str  # one of OPENING or CLOSING, or a protocol's id

MODEL = (
    "We evaluated {}, which has {} layers of {} heads. It ran in {}, with the checkpoint's weights neither folded "
    "nor centred, and {} a beginning-of-sequence token prepended."
)
MULTI_TOKEN = {
    "whole": "In {} of them an answer had several tokens. It was scored whole, each token with the earlier ones "
    "forced. The prompts that gave the ablated values were continued in the same way, and END was every position from "
    "which a token was predicted.",
    "first_token": "In {} of them an answer had several tokens, and was scored at the first token at which the answer "
    "and the wrong answer differ; any tokens that they share before it were appended to the prompt and to its "
    "counterfactual.",
}
ALIGNED = (
    "In {} of them the counterfactual had another length. It ran unchanged, and each position of the prompt read the "
    "token that difflib's SequenceMatcher pairs it with, differing blocks being aligned from their ends."
)
FROM_FACTS = (
    "made of the facts {}{}: each is a phrasing whose greedy completion was right, with another such fact of its "
    "domain, in the same words, as its counterfactual and wrong answer"
)
SEEN = "The circuit had been found on {} of these prompts, so its figures are not those of held-out data."
FIT = (
    "The constants were fitted together for each intervention, to minimise KL(full ‖ intervened) where the answer is "
    "due (optimal ablation; Li and Janson 2024), on {} other prompts: from their means, by Adam at a rate of {:g}, in "
    "{} of {} prompts. Restored runs took the empty run's constants, and padded or harder prompts the task's."
)
SMALL_GROUPS = (
    "With fewer than five such prompts, it drew on those of its template, or of the whole set if they were as few, "
    "each aligned to it by difflib's SequenceMatcher; a mean took at most {} of them."
)
LOGIT_DIFFERENCE = (
    "The logit difference (LD) is read at the last prompt token, as the logsumexp of the answer logits minus that "
    "of the wrong logits."
)
OF_WHOLE_ANSWERS = (
    "LD is the log-probability of the whole answer minus that of the whole wrong answer, which for single tokens is "
    "their logit difference. An answer is the top one if each of its tokens is, and KL is summed along it."
)
RATIOS = "Unless stated otherwise, ratios are ratios of means over prompts."
ACROSS_TEMPLATES = (
    "They draw copies of a prompt together, and hold for these templates only. Intervals across templates, for "
    "means and continuous functions of means, are jackknife t intervals that leave out each of the "
    "{} templates in turn, with all its variants, and are cut to the metric's range; a share has "
    "Wilson's interval at that variance. A gate is borderline if either includes its threshold."
)
ACTIVITY = (
    "Each neuron was drawn from the same tenth of its layer by activity as the member that it stands for. Activity is "
    "the mean absolute difference between a neuron's value and its ablated value, over the prompts and that member's "
    "positions."
)
FROM_START = " The ablated value there is the mean from which the fits start."
CHECKED = ", whose log-probabilities were within {:.1e} of the plain executor's on a sample"
CONTROLS = (
    "A pass was called uninformative if the empty circuit or half of the random sets passed too, and a fail if the "
    "best that a circuit could do failed too. A test's verdict was then that of the gate's companion, or inconclusive."
)
CLAIMS = (
    "A claim was called supported if its defining figure passed with an interval over prompts that left out the "
    "threshold, beat the random sets at p ≤ 0.05, and no other test clearly counted against it."
)


def methods_of(source: Result | Sweep) -> str:
    return "\n\n".join(paragraphs_of(source))


def paragraphs_of(source: Result | Sweep) -> list[str]:
    """Return the paragraphs. What a sweep's jobs share is said once, and any other sentence names its settings."""
    sweep = source if isinstance(source, Sweep) else Sweep([source])
    by_topic: dict[tuple[Section, str], dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    finished = [result for result in sweep if run_view.finished_protocols(result)]
    if not finished:
        return []
    for result in finished:
        sections: list[Section] = [*OPENING, *CLOSING, *run_view.finished_protocols(result)]
        for section in sections:
            for topic, text in _protocol(result, section) if isinstance(section, str) else section(result):
                by_topic[section, topic][text].append(sweep.setting(result))
    described = list(map(sweep.setting, finished))
    values = [listed(list(dict.fromkeys(along))) for along in zip(*sweep.settings, strict=True)]
    varied = [f"{_axis(axis)} ({each})" for axis, each in zip(sweep.axes, values, strict=True)]
    by_section: dict[Section, list[str]] = defaultdict(list)
    by_section[OPENING[0]] += [f"We varied {listed(varied)}."] if varied else []
    for (section, _), texts in by_topic.items():
        by_section[section] += [_restricted(text, conditions(sweep, at, described)) for text, at in texts.items()]
    protocols = [(section,) for section in by_section if isinstance(section, str)]
    paragraphs: list[Sequence[Section]] = [OPENING, *protocols, CLOSING]
    return [" ".join(text for section in paragraph for text in by_section[section]) for paragraph in paragraphs]


def _protocol(result: Result, name: str) -> Sentences:
    info = result.protocols[name]
    yield "method", info.method or f"We ran {info.title}."
    judged = [metric for metric in result.metrics if metric.protocol == name and metric.passes_at]
    level = result.setup.circuit.selection.graph.level if result.setup.circuit else None
    if settings := settings_in_words(name, info.settings, judged, level):
        yield "settings", settings
    if gates := [metric for metric in judged if metric.is_gate]:
        yield "gates", f"This test ({info.label}) passes if {rule_of(gates)}."
    if companions := [metric for metric in judged if metric.companion_of]:
        yield "companions", f"Apart from its verdict, we asked whether {rule_of(companions)}."
    yield from (("notes", sentence) for sentence in result.methods_sentences(name))


def _axis(key: str) -> str:
    return f"the {re.sub('[._]', ' ', key)}"


def _restricted(sentence: str, cases: Sequence[Mapping[str, Sequence[str]]]) -> str:
    """Begin a sentence with the settings under which it holds, as in `Where the seed was 0, ...`."""
    if not cases:
        return sentence
    only = [listed([f"{_axis(axis)} was {' or '.join(values)}" for axis, values in case.items()]) for case in cases]
    first, space, rest = sentence.partition(" ")
    is_name = any(letter.isupper() or letter.isdigit() for letter in first[1:])
    return f"Where {', or '.join(only)}, {first if is_name else first.lower()}{space}{rest}"


def _model(result: Result) -> Sentences:
    used = present(result.setup.model)
    name = PurePath(used.name).name if PurePath(used.name).is_absolute() else used.name
    yield "model", MODEL.format(name, used.n_layers, used.n_heads, used.dtype, "with" if used.bos else "without")
    if used.edit:
        yield "edit", f"Its weights had been edited (hash {used.edit}): {used.edit_description}."


def _circuit(result: Result) -> Sentences:
    if (used := result.setup.circuit) is None:
        return
    settings = result.settings
    name = (naming.circuit_title(result) or "The circuit") + (f" ({used.source})" if used.source else "")
    graph = used.selection.graph
    parts = [f"{name} {members}."] if (members := graph.describe(used.selection)) else []
    if any(map(names_in, used.selection.position_names)):
        parts.append("OTHER stands for all tokens but those at the positions in its brackets.")
    if settings.top_k is not None:
        parts.append(f"They are the top {counted(settings.top_k, 'node')} of a ranking, by absolute score.")
        parts += [used.score_convention] if used.score_convention else []
        parts += [f"A helpful node's score was taken to be {settings.helpful}."] if settings.helpful else []
    if settings.top_edges is not None:
        how = "grown greedily from the logits" if settings.select == "greedy" else "taken"
        parts.append(f"Before pruning, {used.size_before_pruning:,} were {how} by absolute score.")
    if not settings.positions:
        parts.append("Any positions that the circuit names were ignored.")
    if parts:
        yield "members", " ".join(parts)
    if graph.words.definition:
        yield "definition", graph.words.definition
    yield "size", run_view.scope_of(result)[0]


def _prompts(result: Result) -> Sentences:
    if used := result.setup.prompts:
        dropped = f", after dropping {counted(used.dropped, 'invalid row')}" if used.dropped else ""
        reasons = "; ".join(fault[0].lower() + fault[1:] for fault in used.dropped_because)
        dropped += f" ({reasons})" if dropped and reasons else ""
        yield "source", f"We used {used.n} prompts {_source(result)}{dropped}."
        if used.multi_token:
            yield "multi_token", MULTI_TOKEN[used.scoring].format(used.multi_token)
        if used.aligned:
            yield "aligned", ALIGNED.format(used.aligned)
        if used.seen is not None:
            yield "seen", SEEN.format(used.seen) if used.seen else "The circuit had been found on other prompts."
        yield from (("scope", sentence) for sentence in run_view.scope_of(result)[1:])
    yield from (("notes", sentence) for sentence in result.methods_sentences(None))


def _ablation(result: Result) -> Sentences:
    if (used := result.setup.prompts) is None or used.ablation is None:
        return
    method = ablation_from(result.config["ablation"])
    what = selection_of(result).graph.words.ablated
    yield "value", f"{what} was replaced by {method.becomes[used.reference]}."
    if isinstance(method, OptimalAblation):
        n = present(used.fitted_n)
        yield "fit", FIT.format(n, method.learning_rate, counted(method.steps, "step"), min(method.batch, n))
    if method.grouped and used.most_peers:
        yield "groups", SMALL_GROUPS.format(used.most_peers)


def _measure(result: Result) -> Sentences:
    if used := result.setup.prompts:
        yield "measure", OF_WHOLE_ANSWERS if used.multi_token and used.scoring == "whole" else LOGIT_DIFFERENCE
        yield "ratios", RATIOS


def _source(result: Result) -> str:
    """Say where the prompts came from, in words that follow `We used 200 prompts`."""
    settings = result.settings
    if result.choices.get("prompts") == "inline":
        return "of our own"
    from_file = settings.prompts_path and f"from {PurePath(settings.prompts_path).name}"
    if from_file and settings.prompts_n:
        from_file = f"drawn at random {from_file}"
    if settings.prompts_task == "facts":
        domain = f", in the domain “{settings.domain}”" if settings.domain else ""
        return FROM_FACTS.format(from_file or "that are built in", domain)
    return from_file or f"drawn from the templates of the {naming.task_name(result)} task"


def _intervals(result: Result) -> Sentences:
    if not any(metric.ci for metric in result.metrics):
        return
    prompts = result.setup.prompts
    items = "prompts or other items, paired across runs" if prompts else "the items scored"
    method = f"percentile bootstrap intervals from {result.setup.job.resamples} resamples of {items}"
    yield "bootstrap", f"Intervals are {LEVEL:.0%} {method}."
    if any(metric.ci_method == "wilson" for metric in result.metrics):
        yield "wilson", "A share of items, such as an accuracy, has Wilson's interval instead."
    if prompts and prompts.families is not None:
        templates = counted(prompts.families, "template")
        too_few = f"The prompts have {templates}, too few for an interval that holds for others."
        yield "templates", too_few if prompts.families < MIN_FAMILIES else ACROSS_TEMPLATES.format(prompts.families)


def _rules(result: Result) -> Sentences:
    if any(metric.informative is not None for metric in result.metrics):
        yield "controls", CONTROLS
    if tests := [(claim.name, claim.test) for claim in result.claims if claim.test]:
        yield "claims", CLAIMS
    for name, test in tests:
        passing = f", which had to be {formatting.threshold_of(test)}" if test.passes_at else ""
        yield "claims", f"The claim that the circuit is {name} was defined by {test.id}{passing}."


def _baselines(result: Result) -> Sentences:
    if (circuit := result.setup.circuit) is None:
        return
    kind = f"{circuit.selection.graph.noun} set"
    if not (sets := result.settings.baseline_sets):
        yield "random", f"No baseline of random {kind}s was drawn."
        return
    like = circuit.selection.graph.words.random_sets[circuit.match]
    baseline = f"a random baseline is {counted(sets, kind)} with {like}, and scored on the same items"
    yield "random", f"Unless stated otherwise, {baseline}; p is (1 + sets at least as good) / (1 + sets)."
    if (prompts := result.setup.prompts) and circuit.selection.graph.activity_places(circuit.selection):
        yield "activity", ACTIVITY + (FROM_START if prompts.fitted_n else "")
    yield from _other_baselines(result, sets)


def _software(result: Result) -> Sentences:
    setup = result.setup
    yield "seed", f"All draws came from the seed {setup.job.seed}."
    if engine := setup.engine:
        checked = CHECKED.format(engine.discrepancy) if engine.name == "fast" and engine.discrepancy else ""
        yield "engine", f"The model ran on {engine.device}, with the {engine.name} engine{checked}."
    others = [f"{name} {version}" for name, version in setup.job.versions.items() if name != "circuiteval"]
    yield "versions", f"We used circuiteval {setup.job.versions['circuiteval']}, with {listed(others)}."
    hashes = [f"the model's revision is {present(setup.model).revision}"]
    hashes += [f"the circuit's hash is {setup.circuit.hash}"] if setup.circuit else []
    hashes += [f"the prompts' hash is {setup.prompts.hash}"] if setup.prompts else []
    yield "hashes", f"For reproduction, {listed(hashes)}."


def _other_baselines(result: Result, sets: int) -> Sentences:
    """Describe the random sets of the protocols that didn't run `sets` of them on all their items."""
    labels_by_sets = defaultdict(list)
    for name in result.verdicts:
        own = [metric for metric in result.metrics if metric.protocol == name]
        ran = tuple(dict.fromkeys(_sets_run(random, metric) for metric in own for random in metric.baselines))
        if set(ran) - {counted(sets, "set")}:
            labels_by_sets[ran].append(result.protocols[name].label)
    for ran, labels in labels_by_sets.items():
        yield "exceptions", f"In {listed(labels)}, the circuit was compared with {listed(ran)}."


def _sets_run(random: Baseline, metric: Metric) -> str:
    noun = f"{KINDS_OF_SET[random.match]} set" if random.match and len(metric.baselines) > 1 else "set"
    sets = counted(random.sets + random.dropped, noun)
    return f"{sets} on a seeded subset of {random.prompts} items" if formatting.is_on_subset(random, metric) else sets


# The first and the last paragraph. Between the two, each protocol has one.
OPENING = (_model, _circuit, _prompts, _ablation, _measure)
CLOSING = (_intervals, _rules, _baselines, _software)
