"""The methods paragraph: every choice behind a result's numbers, from what the result itself records."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from circuiteval.circuits import EDGES
from circuiteval.core import counted, listed
from circuiteval.engine.ablations.methods import OptimalAblation, ablation_from
from circuiteval.reporting import formatting
from circuiteval.reporting.sweep_view import where
from circuiteval.results import Baseline, Result, scope_of, selection_of
from circuiteval.results.controls import KINDS_OF_SET
from circuiteval.results.sweep import Setting, Sweep
from circuiteval.stats import LEVEL
from circuiteval.stats.jackknife import MIN_FAMILIES

Sentences = Iterator[tuple[str, str]]  # a topic, and what is said of it

TOPICS = ("model", "circuit", "prompts", "ablation", "measure", "protocol", "statistics", "software")
SMALL_GROUPS = "A group of fewer than five such prompts drew on the whole set instead, aligned from the end."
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
    "best that a circuit could do failed too; the summary by claim then used the gate's companion, or left it out."
)
LONGEST_LIST = 12


def methods_of(result: Result) -> str:
    return " ".join(sentence for _, sentence in _sentences(result))


def methods_of_sweep(sweep: Sweep) -> str:
    """What the jobs share is said once. Any other sentence names the jobs that it is true of."""
    said: dict[str, dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for result in sweep.results:
        for topic, sentence in _sentences(result):
            said[topic][sentence].append(sweep.setting(result))
    if not said:
        return ""
    everywhere = [sweep.setting(result) for result in sweep.results if any(_sentences(result))]
    values = [", ".join(dict.fromkeys(along)) for along in zip(*sweep.settings, strict=True)]
    varied = [f"{axis} ({each})" for axis, each in zip(sweep.axes, values, strict=True)]
    parts = [f"We varied {listed(varied)}."] if varied else []
    for topic in sorted(said, key=lambda topic: TOPICS.index(topic.partition(" ")[0])):
        for sentence, settings in said[topic].items():
            only = where(sweep, settings, everywhere)
            parts.append(_restricted(sentence, only) if only else sentence)
    return " ".join(parts)


def _restricted(sentence: str, only: str) -> str:
    first, rest = sentence.split(" ", 1)
    is_name = any(letter.isupper() or letter.isdigit() for letter in first[1:])
    return f"With {only}, {first if is_name else first.lower()} {rest}"


def _sentences(result: Result) -> Sentences:
    """None for a job in which no protocol finished."""
    finished = [name for name in result.verdicts if not result.protocols[name].error]
    if not finished:
        return
    made = result.provenance
    yield from _model(made)
    if result.universe:
        yield from _edge_circuit(result) if result.universe == EDGES else _circuit(result)
        yield from (("circuit universe", sentence) for sentence in scope_of(result))
    if "prompts_n" in made:
        yield "prompts", _prompts(result)
        if several := made.get("prompts_multi_token"):
            yield "prompts multi_token", MULTI_TOKEN.format(several)
        if aligned := made.get("prompts_aligned"):
            yield "prompts aligned", ALIGNED.format(aligned)
        if (seen := made.get("prompts_seen")) is not None:
            yield "prompts seen", SEEN.format(seen) if seen else "The circuit had been found on other prompts."
        ablation = ablation_from(result.config["ablation"])
        what = "Along an ablated edge, the source's" if result.universe == EDGES else "An ablated node's"
        yield "ablation", f"{what} output was replaced by {ablation.becomes[made['reference']]}."
        if isinstance(ablation, OptimalAblation):
            yield "ablation fit", _fit(ablation, made["fitted_n"])
        if ablation.grouped:
            yield "ablation groups", SMALL_GROUPS
        yield "measure", LD
    for name in finished:
        yield from _protocol(result, name)
    yield from _statistics(result)
    yield from _software(made)


def _model(made: Mapping[str, Any]) -> Sentences:
    revision = f"revision {made['revision']}; " if made["revision"] else ""
    name = PurePath(made["model"]).name if PurePath(made["model"]).is_absolute() else made["model"]
    yield (
        "model",
        f"We evaluated {name} ({revision}{made['n_layers']} layers of {made['n_heads']} heads) in "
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
    members = "; ".join(f"{', '.join(alike)} at {at}" for at, alike in by_position.items())
    sentence = f"{_named(made)} has {selection.graph.counted(selection)}"
    sentence += f", counted from 0: {members}." if selection else "."
    if config["top_k"] is not None:
        sentence += f" They are the top {counted(config['top_k'], 'node')} of a ranking."
        sentence += f" {made['score_convention']}" if made["score_convention"] else ""
        sentence += f" A helpful node's score was taken to be {config['helpful']}." if config["helpful"] else ""
    if not config["positions"]:
        sentence += " Any positions that the circuit names were ignored."
    yield "circuit", sentence
    yield "circuit output", "A head's output is taken before its output projection."


def _edge_circuit(result: Result) -> Sentences:
    made, config = result.provenance, result.config["circuit"]
    edges = made["circuit_edges"]
    members = f": {', '.join(edges)}" if len(edges) <= LONGEST_LIST else ", which result.json lists"
    sentence = f"{_named(made)} has {counted(len(edges), 'edge')}{members}."
    if config["top_edges"] is not None:
        how = "grown greedily from the logits" if config["select"] == "greedy" else "taken"
        sentence += f" Before pruning, {made['edges_before_pruning']:,} were {how} by absolute score."
    yield "circuit", sentence
    yield "circuit edges", EDGE_GRAPH


def _named(made: Mapping[str, Any]) -> str:
    details = "; ".join(filter(None, [made["circuit_source"], f"hash {made['circuit_hash']}"]))
    return f"The circuit, {PurePath(made['circuit']).name} ({details}),"


def _prompts(result: Result) -> str:
    made, path = result.provenance, result.config["prompts"]["path"]
    source = f"from {PurePath(path).name}" if path else f"from the {made['task']} task's templates"
    if result.choices.get("prompts") == "inline":
        source = "that were given as rows"
    elif result.config["prompts"].get("task") == "facts":
        domain = result.config["prompts"].get("domain")
        source = FROM_FACTS.format(
            source if path else "that are built in", f", in the domain “{domain}”" if domain else ""
        )
    dropped = f", after dropping {counted(made['prompts_dropped'], 'invalid row')}" if made["prompts_dropped"] else ""
    return f"We used {made['prompts_n']} prompts {source} (hash {made['prompts_hash']}){dropped}."


def _fit(ablation: OptimalAblation, prompts: int) -> str:
    return (
        "The constants were fitted together for each intervention, to minimise KL(full ‖ intervened) at the last "
        f"token (optimal ablation; Li and Janson 2024), on {prompts} other prompts: from their means, by Adam at a "
        f"rate of {ablation.learning_rate:g}, in {counted(ablation.steps, 'step')} of {min(ablation.batch, prompts)} "
        "prompts. Restored runs took the empty run's constants, and padded or harder prompts the task's."
    )


def _protocol(result: Result, name: str) -> Sentences:
    info = result.protocols[name]
    gates = [gate for gate in result.gates if gate.protocol == name]
    rule = listed([f"{gate.id} {formatting.threshold_of(gate)}" for gate in gates])
    # A setting that is no more than a gate's threshold has been stated with it.
    stated = {"threshold"} if len(gates) == 1 else set()
    stated |= {m.id.partition(".")[2] for m in result.metrics if m.protocol == name and m.threshold}
    shown = {key: value for key, value in info.settings.items() if key not in ("name", "description", *stated)}
    settings = [f"{key} = {_setting(value)}" for key, value in shown.items() if value is not None]
    label = formatting.label(result, name)
    yield f"protocol {name}", info.method or f"We ran {info.title}."
    if rule:
        yield f"protocol {name} gates", f"{label} passes with {rule}."
    if companions := [metric for metric in result.metrics if metric.protocol == name and metric.companion_of]:
        rule = listed([f"{metric.id} {formatting.threshold_of(metric)}" for metric in companions])
        yield f"protocol {name} companions", f"Beside that, and with no part in its verdict, we asked for {rule}."
    if settings:
        yield f"protocol {name} settings", f"The settings of {label} were {listed(settings)}."


def _statistics(result: Result) -> Sentences:
    made = result.provenance
    if any(metric.ci for metric in result.metrics):
        over = "prompts or other items, paired across runs" if "prompts_n" in made else "the items scored"
        method = f"percentile bootstrap intervals from {made['resamples']} resamples of {over}"
        yield "statistics intervals", f"Intervals are {LEVEL:.0%} {method}."
        if "prompt_families" in made:
            yield "statistics templates", _across_templates(made["prompt_families"])
    if any(metric.informative is not None for metric in result.metrics):
        yield "statistics controls", CONTROLS
    if result.universe and (sets := result.config["baseline"]["sets"]):
        match = result.config["baseline"]["match"]
        where_from = {"uniform": "uniformly", "layer": "from the same layers"}[match]
        nodes = f"as many heads and MLPs as the circuit, drawn {where_from} and given its positions"
        kind, like = ("edge set", RANDOM_EDGES[match]) if result.universe == EDGES else ("node set", nodes)
        yield (
            "statistics random",
            f"Unless stated otherwise, a random baseline is {counted(sets, kind)} with {like}; "
            "p is (1 + sets at least as good) / (1 + sets).",
        )
        comparisons: dict[str, dict[str, None]] = defaultdict(dict)
        for metric in result.metrics:
            for random in metric.baselines:
                comparisons[_comparison(random, metric.n)][formatting.label(result, metric.protocol)] = None
        for comparison, names in comparisons.items():
            yield "statistics sets", f"In {listed(list(names))}, the circuit was compared with {comparison}."
    elif result.universe:
        yield (
            "statistics random",
            f"No baseline of random {'edge' if result.universe == EDGES else 'node'} sets was drawn.",
        )
    yield "statistics seed", f"The seed was {made['seed']}."


def _across_templates(families: int) -> str:
    if families < MIN_FAMILIES:
        return f"They hold for these templates only, since the prompts have {families}, too few to generalise from."
    return (
        "They draw copies of a prompt together, and hold for these templates only. Intervals across templates, for "
        "means and continuous functions of means, are jackknife t intervals that leave out each of the "
        f"{families} templates in turn, with all its variants. A gate is borderline if either includes its threshold."
    )


def _comparison(random: Baseline, n: int | None) -> str:
    sets = counted(random.sets + random.dropped, f"{KINDS_OF_SET[random.match]} set" if random.match else "set")
    if random.prompts is None:
        return sets
    return f"{sets} on all {n} items" if random.prompts == n else f"{sets} on a seeded subset of {random.prompts}"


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


def _setting(value: Any) -> str:
    is_rows = isinstance(value, list) and any(isinstance(entry, dict) for entry in value)
    if is_rows or (isinstance(value, list | dict) and len(value) > LONGEST_LIST):
        return f"{len(value)} entries (listed in result.json)"
    if isinstance(value, dict):
        return f"({', '.join(f'{key}: {_setting(inner)}' for key, inner in value.items())})"
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    return f"“{value}”" if isinstance(value, str) else str(value).lower()
