"""The methods, in prose: every choice behind a result's numbers, from what the result itself records."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from circuiteval.circuits import EDGES
from circuiteval.core import counted, listed
from circuiteval.engine.ablations.methods import OptimalAblation, ablation_from
from circuiteval.reporting.prose import formatting
from circuiteval.reporting.prose.protocol_prose import LONGEST_LIST, rule_of, settings_in_words
from circuiteval.reporting.prose.sweep_view import picked_out
from circuiteval.results import Baseline, Claim, Metric, Result, naming, scope_of, selection_of
from circuiteval.results.controls import KINDS_OF_SET
from circuiteval.results.sweep import Setting, Sweep
from circuiteval.stats import LEVEL
from circuiteval.stats.jackknife import MIN_FAMILIES

Sentences = Iterator[tuple[str, str]]  # a topic, and what is said of it

# By a topic's first word. Between these two paragraphs, each protocol has its own.
OPENING, CLOSING = ("model", "circuit", "prompts", "ablation", "measure"), ("statistics", "software")
PARAGRAPH_BREAK = "\n\n"
SMALL_GROUPS = (
    "With fewer than five such prompts, it drew on those of its template, or of the whole set if they were as few, "
    "each aligned to it by difflib's SequenceMatcher; a mean took at most {} of them."
)
# The method of results that don't record `most_peers`.
END_ALIGNED = "A group of fewer than five such prompts drew on the whole set instead, aligned from the end."
LD = (
    "The logit difference (LD) is read at the last prompt token, as the logsumexp of the answer logits minus that "
    "of the wrong logits. Unless stated otherwise, ratios are ratios of means over prompts."
)
EDGE_GRAPH = (
    "An edge leads from the token embedding, a head or an MLP to a later head's query, key or value input, a later MLP "
    "or the logits, before their norms and at every position; each query head has its own key and value inputs. A kept "
    "edge carries its source's output in the same ablated run. Nodes with no edge in or none out were pruned."
)
RANDOM_EDGES = {
    "uniform": "as many edges as the circuit, made by joining random paths from the input to the logits",
    "layer": "the circuit's wiring, and each layer's heads permuted at random",
}
MULTI_TOKEN = (
    "In {} of them an answer had several tokens, and was scored at the first token at which the answer and the wrong "
    "answer differ; any tokens that they share before it were appended to the prompt and to its counterfactual."
)
ALIGNED = (
    "In {} of them the counterfactual had another length. It ran unchanged, and each position of the prompt read the "
    "token that difflib's SequenceMatcher pairs it with, differing blocks being aligned from their ends."
)
FROM_FACTS = (
    "made of the facts {}{}: each is a phrasing whose greedy completion was right, with another such fact of its "
    "domain, in the same words, as its counterfactual and wrong answer"
)
SEEN = "The circuit had been found on {} of these prompts, so its figures are not those of held-out data."
CONTROLS = (
    "A pass was called uninformative if the empty circuit or half of the random sets passed too, and a fail if the "
    "best that a circuit could do failed too. A test's verdict was then that of the gate's companion, or inconclusive."
)
CLAIMS = (
    "A claim was called supported if its defining figure passed with an interval over prompts that left out the "
    "threshold, beat the random sets at p ≤ 0.05, and no other test clearly counted against it."
)
# Every reader and protocol that sets rows aside says so in a caveat, which is the only record of it in any release.
SET_ASIDE = re.compile(
    r".*?\b(dropped from|left out|kept out|became prompts|figure is of the other)\b.*?(?=: |\.( |$))"
)
FAULT = re.compile(r"\. ([A-Z][^.:]*) in prompt rows? \d")  # why a row was invalid


def methods_of(result: Result) -> str:
    return _in_paragraphs(list(_sentences(result)))


def methods_of_sweep(sweep: Sweep) -> str:
    """What the jobs share is said once. Any other sentence names the jobs that it is true of."""
    said: dict[str, dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for result in sweep.results:
        for topic, sentence in _sentences(result):
            said[topic][sentence].append(sweep.setting(result))
    if not said:
        return ""
    everywhere = [sweep.setting(result) for result in sweep.results if any(_sentences(result))]
    values = [listed(list(dict.fromkeys(along))) for along in zip(*sweep.settings, strict=True)]
    varied = [f"{_axis(axis)} ({each})" for axis, each in zip(sweep.axes, values, strict=True)]
    parts = [("model", f"We varied {listed(varied)}.")] if varied else []
    for topic, sentences in said.items():
        parts += [(topic, _restricted(each, picked_out(sweep, at, everywhere))) for each, at in sentences.items()]
    return _in_paragraphs(parts)


def _in_paragraphs(sentences: Sequence[tuple[str, str]]) -> str:
    by_topic = defaultdict(list)
    for topic, sentence in sentences:
        by_topic[topic.partition(" ")[0]].append(sentence)
    protocols = [(topic,) for topic in by_topic if topic not in (*OPENING, *CLOSING)]
    paragraphs = (
        " ".join(sentence for topic in topics for sentence in by_topic[topic])
        for topics in (OPENING, *protocols, CLOSING)
    )
    return PARAGRAPH_BREAK.join(filter(None, paragraphs))


def _axis(key: str) -> str:
    return f"the {re.sub('[._]', ' ', key)}"


def _restricted(sentence: str, cases: Sequence[Mapping[str, Sequence[str]]]) -> str:
    if not cases:
        return sentence
    only = [listed([f"{_axis(axis)} was {' or '.join(values)}" for axis, values in case.items()]) for case in cases]
    first, space, rest = sentence.partition(" ")
    is_name = any(letter.isupper() or letter.isdigit() for letter in first[1:])
    return f"Where {', or '.join(only)}, {first if is_name else first.lower()}{space}{rest}"


def _sentences(result: Result) -> Sentences:
    """None for a job in which no protocol finished."""
    finished = [name for name in result.verdicts if not result.protocols[name].error]
    if not finished:
        return
    made = result.provenance
    yield from _model(made)
    scope = scope_of(result)
    if scope:
        yield from _edge_circuit(result) if result.universe == EDGES else _circuit(result)
        yield "circuit size", scope[0]
    if "prompts_n" in made:
        yield "prompts", _prompts(result)
        if several := made.get("prompts_multi_token"):
            yield "prompts multi_token", MULTI_TOKEN.format(several)
        if aligned := made.get("prompts_aligned"):
            yield "prompts aligned", ALIGNED.format(aligned)
        if (seen := made.get("prompts_seen")) is not None:
            yield "prompts seen", SEEN.format(seen) if seen else "The circuit had been found on other prompts."
        yield from (("prompts scope", sentence) for sentence in scope[1:])
        ablation = ablation_from(result.config["ablation"])
        what = "Along an ablated edge, the source's" if result.universe == EDGES else "An ablated node's"
        yield "ablation", f"{what} output was replaced by {ablation.becomes[made['reference']]}."
        if isinstance(ablation, OptimalAblation):
            yield "ablation fit", _fit(ablation, made["fitted_n"])
        if ablation.grouped:
            yield "ablation groups", SMALL_GROUPS.format(made["most_peers"]) if "most_peers" in made else END_ALIGNED
        yield "measure", LD
    yield from (("prompts set_aside", sentence) for sentence in _set_aside(result, None))
    for name in finished:
        yield from _protocol(result, name)
    yield from _statistics(result)
    yield from _software(made)


def _model(made: Mapping[str, Any]) -> Sentences:
    name = PurePath(made["model"]).name if PurePath(made["model"]).is_absolute() else made["model"]
    yield (
        "model",
        f"We evaluated {name}, which has {made['n_layers']} layers of {made['n_heads']} heads. It ran in "
        f"{made['dtype']}, with the checkpoint's weights neither folded nor centred, and "
        f"{'with' if made['bos'] else 'without'} a beginning-of-sequence token prepended.",
    )
    if made.get("edit"):
        yield "model edit", f"Its weights had been edited (hash {made['edit']}): {made['edit_description']}."


def _circuit(result: Result) -> Sentences:
    made, config, selection = result.provenance, result.config["circuit"], selection_of(result)
    by_position = defaultdict(list)
    for name, at in selection.members.items():
        by_position[listed(at) or "every position"].append(name)
    members = "; ".join(f"{listed(alike)} at {at}" for at, alike in by_position.items())
    sentence = f"{_named(result)} consists of {members}, counting from 0." if selection else ""
    if config["top_k"] is not None:
        sentence += f" They are the top {counted(config['top_k'], 'node')} of a ranking, by absolute score."
        sentence += f" {made['score_convention']}" if made["score_convention"] else ""
        sentence += f" A helpful node's score was taken to be {config['helpful']}." if config["helpful"] else ""
    if not config["positions"]:
        sentence += " Any positions that the circuit names were ignored."
    if sentence:
        yield "circuit", sentence.strip()
    yield "circuit output", "A head's output is taken before its output projection."


def _edge_circuit(result: Result) -> Sentences:
    made, config = result.provenance, result.config["circuit"]
    edges = made["circuit_edges"]
    members = f": {', '.join(edges)}" if len(edges) <= LONGEST_LIST else ", which are stored with the result"
    sentence = f"{_named(result)} has {counted(len(edges), 'edge')}{members}."
    if config["top_edges"] is not None:
        how = "grown greedily from the logits" if config["select"] == "greedy" else "taken"
        sentence += f" Before pruning, {made['edges_before_pruning']:,} were {how} by absolute score."
    yield "circuit", sentence
    yield "circuit edges", EDGE_GRAPH


def _named(result: Result) -> str:
    source = result.provenance["circuit_source"]
    return (naming.circuit_title(result) or "The circuit") + (f" ({source})" if source else "")


def _set_aside(result: Result, protocol: str | None) -> Iterator[str]:
    """The notes on the set-up. Then what no figure is of, without the caveats' examples and advice."""
    yield from (note.text for note in result.method_notes if note.protocol == protocol)
    for caveat in result.caveats:
        if caveat.protocol == protocol and (found := SET_ASIDE.match(caveat.text)):
            yield f"{found[0].replace('prompts.fresh', 'We')}."


def _prompts(result: Result) -> str:
    made, path = result.provenance, result.config["prompts"]["path"]
    source = f"from {PurePath(path).name}" if path else f"drawn from the templates of the {made['task']} task"
    if path and result.config["prompts"].get("n"):
        source = f"drawn at random {source}"
    if result.choices.get("prompts") == "inline":
        source = "of our own"
    elif result.config["prompts"].get("task") == "facts":
        domain = result.config["prompts"].get("domain")
        source = FROM_FACTS.format(
            source if path else "that are built in", f", in the domain “{domain}”" if domain else ""
        )
    dropped = f", after dropping {counted(made['prompts_dropped'], 'invalid row')}" if made["prompts_dropped"] else ""
    faults = [fault for each in result.caveats if each.protocol is None for fault in FAULT.findall(each.text)]
    why = f" ({'; '.join(fault[0].lower() + fault[1:] for fault in faults)})" if dropped and faults else ""
    return f"We used {made['prompts_n']} prompts {source}{dropped}{why}."


def _fit(ablation: OptimalAblation, prompts: int) -> str:
    return (
        "The constants were fitted together for each intervention, to minimise KL(full ‖ intervened) at the last "
        f"token (optimal ablation; Li and Janson 2024), on {prompts} other prompts: from their means, by Adam at a "
        f"rate of {ablation.learning_rate:g}, in {counted(ablation.steps, 'step')} of {min(ablation.batch, prompts)} "
        "prompts. Restored runs took the empty run's constants, and padded or harder prompts the task's."
    )


def _protocol(result: Result, name: str) -> Sentences:
    info, label = result.protocols[name], formatting.label(result, name)
    yield f"protocol:{name}", info.method or f"We ran {info.title}."
    judged = [metric for metric in result.metrics if metric.protocol == name and metric.threshold]
    if settings := settings_in_words(name, info.settings, judged, result.universe == EDGES):
        yield f"protocol:{name} settings", settings
    if gates := [metric for metric in judged if metric.is_gate]:
        yield f"protocol:{name} gates", f"This test ({label}) passes if {rule_of(gates)}."
    if companions := [metric for metric in judged if metric.companion_of]:
        yield f"protocol:{name} companions", f"Apart from its verdict, we asked whether {rule_of(companions)}."
    yield from ((f"protocol:{name} set_aside", sentence) for sentence in _set_aside(result, name))


def _statistics(result: Result) -> Sentences:
    made = result.provenance
    if any(metric.ci for metric in result.metrics):
        over = "prompts or other items, paired across runs" if "prompts_n" in made else "the items scored"
        method = f"percentile bootstrap intervals from {made['resamples']} resamples of {over}"
        yield "statistics intervals", f"Intervals are {LEVEL:.0%} {method}."
        if any(metric.ci_method == "wilson" for metric in result.metrics):
            yield "statistics shares", "A share of items, such as an accuracy, has Wilson's interval instead."
        if "prompt_families" in made:
            yield "statistics templates", _across_templates(made["prompt_families"])
    if any(metric.informative is not None for metric in result.metrics):
        yield "statistics controls", CONTROLS
    if tests := [claim for claim in result.claims if claim.test]:
        yield "statistics claims", CLAIMS
        yield from (("statistics claims", _definition(claim)) for claim in tests)
    if result.universe and (sets := result.config["baseline"]["sets"]):
        match = made.get("match", result.config["baseline"]["match"])
        where_from = {"uniform": "uniformly", "layer": "from the same layers"}[match]
        nodes = f"as many heads and MLPs as the circuit, drawn {where_from} and given its positions"
        kind, like = ("edge set", RANDOM_EDGES[match]) if result.universe == EDGES else ("node set", nodes)
        yield (
            "statistics random",
            f"Unless stated otherwise, a random baseline is {counted(sets, kind)} with {like}, and scored on the same "
            "items; p is (1 + sets at least as good) / (1 + sets).",
        )
        yield from (("statistics sets", sentence) for sentence in _other_baselines(result, sets))
    elif result.universe:
        yield (
            "statistics random",
            f"No baseline of random {'edge' if result.universe == EDGES else 'node'} sets was drawn.",
        )
    yield "statistics seed", f"All draws came from the seed {made['seed']}."


def _definition(claim: Claim) -> str:
    assert claim.test is not None
    passing = f", which had to be {formatting.threshold_of(claim.test)}" if claim.test.threshold else ""
    return f"The claim that the circuit is {claim.name} was defined by {claim.test.id}{passing}."


def _across_templates(families: int) -> str:
    if families < MIN_FAMILIES:
        return f"The prompts have {counted(families, 'template')}, too few for an interval that holds for others."
    return (
        "They draw copies of a prompt together, and hold for these templates only. Intervals across templates, for "
        "means and continuous functions of means, are jackknife t intervals that leave out each of the "
        f"{families} templates in turn, with all its variants, and are cut to the metric's range; a share has "
        "Wilson's interval at that variance. A gate is borderline if either includes its threshold."
    )


def _other_baselines(result: Result, sets: int) -> Iterator[str]:
    """Of the protocols that didn't run so many sets on all their items."""
    alike = defaultdict(list)
    for name in result.verdicts:
        own = [metric for metric in result.metrics if metric.protocol == name]
        ran = tuple(dict.fromkeys(_comparison(random, metric) for metric in own for random in metric.baselines))
        if set(ran) - {counted(sets, "set")}:
            alike[ran].append(formatting.label(result, name))
    return (f"In {listed(names)}, the circuit was compared with {listed(ran)}." for ran, names in alike.items())


def _comparison(random: Baseline, metric: Metric) -> str:
    noun = f"{KINDS_OF_SET[random.match]} set" if random.match and metric.second_baseline else "set"
    sets = counted(random.sets + random.dropped, noun)
    return sets if random.prompts in (None, metric.n) else f"{sets} on a seeded subset of {random.prompts} items"


def _software(made: Mapping[str, Any]) -> Sentences:
    if made["engine"]:
        gap = made["engine_discrepancy"] if made["engine"] == "fast" else None
        plain = "the plain executor's" if made.get("level") == EDGES else "plain hooks'"
        checked = f", whose log-probabilities were within {gap:.1e} of {plain} on a sample" if gap else ""
        yield "software engine", f"The model ran on {made['device']}, with the {made['engine']} engine{checked}."
    versions = dict(made["versions"])
    own = versions.pop("circuiteval")
    others = listed([f"{name} {version}" for name, version in versions.items()])
    yield "software versions", f"We used circuiteval {own}, with {others}."
    marks = {
        "revision": "the model's revision",
        "circuit_hash": "the circuit's hash",
        "prompts_hash": "the prompts' hash",
    }
    if known := [f"{words} is {made[key]}" for key, words in marks.items() if made.get(key)]:
        yield "software hashes", f"For reproduction, {listed(known)}."
