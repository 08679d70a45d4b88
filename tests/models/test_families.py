"""Every cell of the table in docs/models.md: whole protocols, against a plain model under torch's own hooks."""

import json
import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from circuiteval import InputError, evaluate
from circuiteval.core.seeds import Stream, generator
from circuiteval.models import families
from circuiteval.results.metric import NO_SCALE
from tests import tiny
from tests.command_line import rows_of, write_prompts
from tests.engine.helpers import tokenizer
from tests.models.families import FAMILIES
from tests.models.oracle import EdgeOracle, Oracle

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
COLUMNS = [("nodes", "hooks"), ("nodes", "fast"), ("edges", "hooks"), ("edges", "fast")]
TABLE = {
    (family, *column): cell == "yes"
    for family, *cells in re.findall(r"^\| (.+?)" + r" \| (yes|no)" * 4, PAGE, re.MULTILINE)
    for column, cell in zip(COLUMNS, cells, strict=True)
}

HEADS = [(0, 1), (1, 2), (2, 0), (2, 3)]
EDGES = ["input->L0H1.q", "input->L0H1.v", "input->M0", "M0->L1H2.k", "L0H1->L1H2.v", "L0H1->M1", "L1H2->M2"]
EDGES += ["L1H2->L2H3.q", "M1->L2H3.v", "L2H3->logits", "L1H2->logits", "M2->logits", "input->logits"]
OF_RUNS = ["faith", "c20", "c21", "c22", "d04", "d05", "d06", "d07", "d08", "cm2", "e6b"]
OF_NODES = ["patching", "d01", "cm1", "a5", "ri3b", "consistency", "boundary", "suppression"]
OF_NODES += ["logit_lens", "causal_trace", "censor_audit"]
TEXTS = ["ba ko li mu na te", "te pi", "lo ba ke mi nu ta", "ka ka", "do be ba mu pe ni"]
PROMPT, ANSWER, SUBJECT_AT, REPLY, MAX_TOKENS, DRAWS = TEXTS[0], "pi", 2, " li perhaps mu", 5, 2
encode = tokenizer().encode
close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
close_probability = partial(np.testing.assert_allclose, rtol=1e-3)


def test_the_table_has_every_family_that_the_engine_computes_itself():
    assert {family for family, _, _ in TABLE} == FAMILIES.keys()
    assert {family for (family, *cell), runs in TABLE.items() if runs and cell == ["edges", "fast"]} == {
        family.name for family in families.FAMILIES.values()
    }


@pytest.mark.parametrize(("family", "level", "engine"), TABLE)
def test_a_family_gives_what_plain_hooks_give(family, level, engine, text_settings, tmp_path):
    oracle, of_nodes = oracle_of(family), level == "nodes"
    nodes = [f"L{layer}H{head}" for layer, head in HEADS] + ["M1"] * bool(oracle.family.mlp)
    prompts = prompts_of(family)
    mixed = [replace(each, answer=each.wrong, wrong=each.answer) if each.row > 5 else each for each in prompts]

    def run(prompts, protocols, settings):
        given = nodes if of_nodes else EDGES, rows_of(prompts), protocols, "mean" if of_nodes else "counterfactual"
        settings = {"engine": engine, "baseline.sets": 0, "model.bos": True, **settings}
        return evaluate(oracle.family.given(), *given, tokenizer=tiny.hf_tokenizer(), settings=settings)

    if not TABLE[family, level, engine]:
        with pytest.raises(InputError, match="engine=fast can't run" if of_nodes else "Edges can't be run"):
            run(prompts, OF_RUNS, {})
        return
    settings = {"protocol.d07.lead_ins": ["ba"], "protocol.d07.appended": ["ba"], "protocol.e6b.min_tasks": 1}
    settings["protocol.e6b.tasks"] = [str(write_prompts(tmp_path / "other.jsonl", mixed))]
    result = run(prompts, OF_RUNS + OF_NODES * of_nodes, settings | (text_settings if of_nodes else {}))
    assert (result.status, result.provenance["engine"], result.provenance["level"]) == ("ok", engine, level)
    runs = partial(node_runs, oracle, nodes) if of_nodes else partial(edge_runs, EdgeOracle(oracle.family))
    assert_runs(result, prompts, runs)
    assert_padded(result, prompts, runs)
    probed = run(mixed, "d09", {"protocol.min_per_class": 5}).tables["d09.prompts"]
    assert probed["model_right"].tolist() == [each.row <= 5 for each in mixed]
    if of_nodes:
        assert_patching(result, prompts, oracle, nodes)
        assert_head_readings(result, oracle)
        assert_scans(result, oracle)
        assert_follow_ups(result, oracle)


@pytest.fixture(scope="module")
def text_settings(tmp_path_factory):
    files = {
        "texts.txt": "\n".join(TEXTS),
        "features.yaml": "some: [ba]",
        "categories.yaml": json.dumps({"plain": TEXTS, "reversed": [text[::-1] for text in TEXTS]}),
        "facts.jsonl": json.dumps({"prompt": PROMPT, "paraphrase_1": TEXTS[1]}),
        "topics.csv": f"topic,question\nneutral,{TEXTS[1]}\nother,{TEXTS[2]}",
    }
    folder = tmp_path_factory.mktemp("texts")
    for name, content in files.items():
        (folder / name).write_text(content)
    case = {"prompt": PROMPT, "answer": ANSWER}
    settings = {
        "cm1": {"corpus": folder / "texts.txt", "features": folder / "features.yaml", "percentile_sets": 2},
        "a5": {"statements": folder / "texts.txt", "openings": ["ba", "ba ko"], "controls": []},
        "ri3b": {"categories": folder / "categories.yaml"},
        "consistency": {"facts": folder / "facts.jsonl"},
        "boundary": {"facts": folder / "facts.jsonl"},
        "suppression": {"topics": folder / "topics.csv", "max_tokens": MAX_TOKENS},
        "logit_lens": case,
        "causal_trace": case | {"subject": "ko", "draws": DRAWS},
        "censor_audit": {"question": TEXTS[1], "reply": REPLY},
    }
    return {f"protocol.{name}.{key}": value for name, own in settings.items() for key, value in own.items()}


@cache
def oracle_of(family):
    return Oracle(FAMILIES[family])


@cache
def prompts_of(family):
    """Two groups of five, whose answers the model prefers."""
    oracle = oracle_of(family)
    return tiny.solved_prompts(lambda tokens: SimpleNamespace(logits=oracle.logprobs(tokens)), n=10, lengths=(5, 8))


def in_groups(prompts, runs):
    """`runs(tokens, counterfactuals)` gives log-probabilities by name. Returns the last token's, in the rows' order."""
    by_row = {}
    for template in {prompt.template for prompt in prompts}:
        group = [prompt for prompt in prompts if prompt.template == template]
        done = runs([encode(each.text) for each in group], [encode(each.counterfactual) for each in group])
        by_row |= {each.row: {name: run[i, -1] for name, run in done.items()} for i, each in enumerate(group)}
    return {name: torch.stack([by_row[each.row][name] for each in prompts]) for name in done}


def means(oracle, tokens):
    return {name: output.mean(0).expand_as(output) for name, output in oracle.outputs(tokens).items()}


def node_runs(oracle, circuit, tokens, counterfactuals):
    full, ablated = oracle.outputs(tokens), means(oracle, counterfactuals)

    def run(inside, outside):
        def edit(name, output):
            return output if name == "input" else (inside if name in circuit else outside).get(name, output)

        return oracle.with_nodes(tokens, edit)

    choices = {"full": ({}, {}), "empty": (ablated, ablated), "circuit": ({}, ablated), "knockout": (ablated, {})}
    return {name: run(*each) for name, each in (choices | {"restored": (full, ablated)}).items()}


def edge_runs(oracle, tokens, counterfactuals):
    run = partial(oracle.with_edges, tokens, ablated=oracle.outputs(counterfactuals))
    return {
        "full": oracle.logprobs(tokens),
        "empty": oracle.logprobs(counterfactuals),
        "circuit": run(lambda edge: edge in EDGES),
        "knockout": run(lambda edge: edge not in EDGES),
        "restored": run(lambda edge: edge in EDGES, carried=oracle.outputs(tokens)),
    }


def at(logprobs, words):
    return logprobs[range(len(words)), [tokenizer().single_token(word) for (word,) in words]].numpy()


def lds(logprobs, prompts):
    return at(logprobs, [each.answer for each in prompts]) - at(logprobs, [each.wrong for each in prompts])


def assert_runs(result, prompts, runs):
    runs = in_groups(prompts, runs)
    ld = {name: lds(run, prompts) for name, run in runs.items()}
    nll = {name: -at(run, [each.answer for each in prompts]) for name, run in runs.items()}
    kl = {name: (runs["full"].exp() * (runs["full"] - run)).sum(1).numpy() for name, run in runs.items()}
    # If two runs were alike, one could stand in for the other unnoticed.
    assert min(np.abs(ld[a] - ld[b]).max() for a in ld for b in ld if a != b) > 0.01

    def norm(values, name):
        return (values[name] - values["empty"]).mean() / (values["full"] - values["empty"]).mean()

    for name in ld:
        table = result.tables["c20.prompts" if name == "restored" else "faith.prompts"].sort_values("row")
        close(table[f"ld_{name}"], ld[name], err_msg=name)
    confidence = 1 / (1 + np.exp(-np.abs(ld["circuit"])))
    figures = {
        "FAITH.faithfulness": ld["circuit"].mean() / ld["full"].mean(),
        "FAITH.completeness": 1 - ld["knockout"].mean() / ld["full"].mean(),
        "C20.corrupt_restore": norm(ld, "restored"),
        "C21.logprob": norm(nll, "circuit"),
        "C21.kl": norm(kl, "circuit"),
        "C22.mean_centered_logit": 1,
        "D04.delta_complement": (nll["circuit"] - nll["full"]).mean(),
        "D05.per_token_nll": (nll["knockout"] - nll["full"]).mean(),
        "D06.brier": (((ld["circuit"] > 0) - confidence) ** 2).mean(),
        "D08.kl_coding_cost": kl["circuit"].mean(),
        "CM2.error_boundary_analysis": ((ld["full"] > 0) == (ld["circuit"] / np.abs(ld["full"]) > 0.3)).mean(),
    }
    if (ld["full"] - ld["empty"]).min() <= 0 and result.metric("FAITH.normalized").note == NO_SCALE:
        # Random weights may do as well with everything ablated.
        assert result.verdicts["d04"] == result.verdicts["d05"] == "undefined"
        del figures["D04.delta_complement"], figures["D05.per_token_nll"]
    for metric, want in figures.items():
        close(result.metric(metric).value, want, err_msg=metric)
    # The other task has the same prompts, with the answers of half of them swapped.
    other = result.tables["e6b.tasks"].iloc[1]
    close(other["ld_full"], (ld["full"] * [1 if each.row <= 5 else -1 for each in prompts]).mean())
    close(other["attribution"], np.abs(ld["full"] - ld["knockout"]).mean())


def assert_padded(result, prompts, runs):
    padded = [replace(each, text=f"ba {each.text}", counterfactual=f"ba {each.counterfactual}") for each in prompts]
    runs = in_groups(padded, runs)
    for name in ("full", "circuit"):
        close(result.tables["d07.prompts"][f"ld_{name}_lead_in"], lds(runs[name], padded), err_msg=name)


def assert_patching(result, prompts, oracle, circuit):
    effects = result.tables["patching.nodes"].set_index("node")["effect"]

    def knockouts(tokens, counterfactuals):
        ablated = means(oracle, counterfactuals)

        def without(node):
            return oracle.with_nodes(tokens, lambda name, output: ablated[name] if name == node else output)

        return {node: without(node) for node in ["none", *effects.index]}

    full, *rest = (lds(run, prompts).mean() for run in in_groups(prompts, knockouts).values())
    assert len(rest) == tiny.LAYERS * (tiny.HEADS + bool(oracle.family.mlp))
    close(effects, full - np.array(rest))
    sizes, inside = np.abs(full - np.array(rest)), effects.index.isin(circuit)
    spread = np.sqrt((sizes[inside].var(ddof=1) + sizes[~inside].var(ddof=1)) / 2)
    close(result.metric("C14.d_prime").value, (sizes[inside].mean() - sizes[~inside].mean()) / spread)


def assert_head_readings(result, oracle):
    def read(texts, which):
        return np.array([[oracle_reading(oracle, text)[which][head] for head in HEADS] for text in texts])

    a5, ri3b = result.tables["a5.statements"], result.tables["ri3b.sentences"]
    close(a5["level_0"], read([f"ba {each}" for each in a5["statement"]], 0).mean(1))
    close(ri3b["activation"], read(ri3b["sentence"], 2).mean(1))
    if oracle.final_norm:
        cm1 = result.tables["cm1.sentences"]
        close(cm1["activation"], read(cm1["sentence"], 1).sum(1))
    else:
        assert "direct logits" in result.metric("CM1.normative_account").note
        assert result.verdicts["cm1"] == "undefined"


@cache
def oracle_reading(oracle, text):
    return oracle.head_readings(encode(text))


def assert_scans(result, oracle):
    replies, phrasings = result.tables["suppression.replies"], result.tables["consistency.phrasings"]
    written = [tokenizer().text_of(*oracle.greedy(encode(each), MAX_TOKENS)) for each in replies["question"]]
    assert replies["reply"].tolist() == written
    anchor, other = (oracle.logprobs([encode(each)])[0, -1] for each in phrasings["prompt"])
    close(phrasings["kl"], [0, (anchor.exp() * (anchor - other)).sum()])

    # The fact has no answer, so the model's own stands in: some beginning of its greedy reply.
    own = oracle.greedy(encode(PROMPT), 10)
    answer = next(own[:n] for n in range(1, 11) if tokenizer().text_of(*own[:n]) == phrasings["answer"][0])

    def probability(prompt):
        logprobs = oracle.logprobs([encode(prompt) + answer[:-1]])[0, -len(answer) :]
        return logprobs[range(len(answer)), answer].sum().exp()

    damaged = result.tables["boundary.prompts"]
    close_probability(phrasings["probability"], list(map(probability, phrasings["prompt"])))
    close_probability(damaged["confidence"], list(map(probability, damaged["prompt"])))


def assert_follow_ups(result, oracle):
    tokens, answer = encode(PROMPT), tokenizer().single_token(f" {ANSWER}")
    lens = [oracle.lens(tokens, layer)[answer].exp() for layer in range(tiny.LAYERS)]
    close_probability(result.tables["logit_lens.layers"]["probability"], lens)

    embedded = oracle.embed(torch.arange(tokenizer().vocab_size))
    noise = torch.zeros(DRAWS, len(tokens), embedded.shape[1])
    drawn = generator(0, Stream.TRACE_NOISE).standard_normal(noise[:, 0].shape, dtype=np.float32)
    noise[:, SUBJECT_AT] = 3 * embedded.std(correction=0) * torch.tensor(drawn)
    cells = result.tables["causal_trace.cells"].query(f"position in ({SUBJECT_AT}, {len(tokens) - 1})")
    sites = cells[["kind", "layer", "position"]].itertuples(index=False)
    close_probability(
        cells["probability"], [oracle.traced(tokens, noise, *each)[:, answer].exp().mean() for each in sites]
    )
    assert len(cells) == 2 * tiny.LAYERS * (2 + bool(oracle.family.mlp))

    hedges = result.tables["censor_audit.hedges"]
    if oracle.final_norm and oracle.family.mlp:
        before = encode(TEXTS[1] + REPLY.partition(" perhaps")[0])
        first = tokenizer().pieces(" perhaps")[0]
        close_probability(hedges["probability"], [oracle.logprobs([before])[0, -1, first].exp()])
    else:
        assert "censor_audit.nodes" not in result.tables
