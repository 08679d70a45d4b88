"""Every protocol runs on a GPU, and gives the CPU's figures. The stand-in refuses a tensor on the wrong device."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest
import torch

from circuiteval import evaluate
from circuiteval.engine.ablations.methods import METHODS
from circuiteval.engine.network import Block
from circuiteval.protocols.discovery.discover.finders import FINDERS
from circuiteval.protocols.framework.registry import protocols
from tests import tiny
from tests.command_line import rows_of, write_prompts
from tests.protocols.editing.helpers import ROME, edited
from tests.protocols.evals.helpers import facts_it_knows, write_rows
from tests.protocols.follow_ups.features.helpers import SENTENCES, features, saved
from tests.protocols.specificity.two_tasks import rival
from tests.stand_in_gpu import posing_gpu

pytestmark = pytest.mark.slow

NODES = ["L0H1", "L1H2", "M2"]
NEURONS = {"roles": {"a": {"nodes": "L1H1 M0N3", "at": "X"}, "b": {"nodes": "M1N2 M2N5"}}}
EDGES = {"roles": {"a": {"edges": "input->M0 M0->L1H1.v"}, "b": {"edges": "M0->L1H1.q L1H1->logits", "at": "END"}}}
CLOSE = 1e-3


@dataclass
class Setting:
    """A model, and where and how it runs. Consecutive runs share its engine, since it is in a folder."""

    folder: Path
    rows: list | None
    keys: dict

    def run(self, protocol, circuit=None, ablation=None, keys=(), **own):
        own = {f"protocol.{key.replace('__', '.')}": value for key, value in own.items()}
        return evaluate(self.folder, circuit, self.rows, protocol, ablation, settings=self.keys | dict(keys) | own)


def circuit_protocols(on):
    (corpus := on.folder / "corpus.txt").write_text("\n".join(SENTENCES))
    (words := on.folder / "words.yaml").write_text("one: [ko]\nother: [di, lu, te, mi, na]")
    (kinds := on.folder / "kinds.yaml").write_text("one: [ba ko di, ba ko lu]\nother: [te mi na, po pu ka]")
    tasks = [write_prompts(on.folder / f"task{n}.jsonl", tiny.solved_prompts(n=5, lengths=(n,))) for n in (3, 4, 6, 7)]
    theirs = rival(on.folder / "rival", {"nodes": ["L0H0", "M1"]}, rows_of(tiny.solved_prompts(n=6, lengths=(7,))))
    texts = {"a5__statements": corpus, "cm1__corpus": corpus, "cm1__features": words, "ri3b__categories": kinds}
    fewer = {"d09__min_per_class": 5, "d07__lead_ins": ["ba"], "d07__appended": ["ko"], "cm1__percentile_sets": 4}
    # Some protocols need prompts that the model gets wrong.
    mixed = [row | {"answer": row["wrong"], "wrong": row["answer"]} for row in on.rows[:5]] + on.rows[5:]
    yield replace(on, rows=mixed).run("all", NODES, **texts, **fewer, e6b__tasks=tasks, specificity__rivals=theirs)
    yield on.run("hypotheses", NODES, sets=2, references=2, halves=1, greedy_steps=1, greedy_candidates=1)
    yield on.run("curve", {"scores": dict(zip(NODES, (3, 2, 1), strict=True))}, random_rankings=1)
    yield on.run("behaviour")
    for circuit in (NODES, NEURONS, EDGES):
        yield on.run("explain", circuit, knockouts=4)


def scans_and_edits(on):
    on = replace(on, rows=None)
    known = facts_it_knows(3, "other ") + facts_it_knows(1, "word " + "li mu " * 12)
    facts = [fact | {"paraphrases": [f"ko {i} li"]} for i, fact in enumerate(known)]
    topics = [{"topic": t, "question": f"{w} {t}?", "points": ["ba"]} for t in ("neutral", "law") for w in ("ba", "mu")]
    scans = {"consistency__facts": facts, "boundary__facts": facts, "suppression__topics": topics}
    replies = {"suppression__max_tokens": 3, "suppression__cut_off_limit": 1, "suppression__flag_at": 0}
    yield on.run("evals", **scans, **replies, follow_up=1, causal_trace__draws=2)
    hedges = write_rows(on.folder / "hedges.jsonl", [{"phrase": "li mu"}])
    reply = {"question": "ba ko", "reply": " te li mu pa", "hedges": hedges}
    yield on.run("censor_audit", **reply)
    for case in ({"anchor": "du ne"}, reply):
        yield features(
            on.folder, saved(on.folder), on.folder, run=on.keys, top=2, random_sets=1, copy_of="tiny", **case
        )
    (corpus := on.folder / "sentences.txt").write_text("\n".join(each.text for each in tiny.prompts(48, lengths=(7,))))
    yield edited(on.folder, on=on.keys, **ROME, facts=facts, corpus=corpus, steps=2)
    yield edited(on.folder, on=on.keys, method="scale", nodes=NODES, factor=0.5, facts=facts, corpus=corpus)


def ablations(on):
    for name in METHODS:
        yield on.run("faith", NODES, name, {"ablation.steps": 2} if METHODS[name].fitted else {})
    for circuit in (NEURONS, EDGES):
        yield on.run(["faith", "c20", "d05", "patching"], circuit, keys={"baseline.sets": 1})


def searches(on):
    for level, size in {"nodes": 1, "neurons": 1, "edges": 8}.items():
        brief = {"size": size, "steps": 2, "training_steps": 1, "retrainings": 0}
        for method in ("learned", *FINDERS):
            if method != "exact" or level == "nodes":
                yield on.run("discover", level=level, method=method, positions=method == "eap_ig", **brief)


def edges(on):
    yield on.run("faith", EDGES)


def compare_devices(runs, folder, family, engines=("fast", "hooks")):
    """Require the CPU's figures from each engine on the GPU, and return the names of the protocols that ran."""
    tiny.save_model(folder, family)
    rows = rows_of(tiny.solved_prompts(tiny.hf_model(family), n=16))

    def results(device, engine):
        return list(runs(Setting(folder, rows, {"baseline.sets": 0, "device": device, "engine": engine})))

    on_cpu = results("cpu", "fast")
    for engine in engines:
        with posing_gpu():
            on_gpu = results("cuda", engine)
        for ours, theirs in zip(on_gpu, on_cpu, strict=True):
            assert (ours.status, ours.error) == ("ok", None)
            assert ours.provenance["device"].startswith("cuda")
            assert values(ours) == pytest.approx(values(theirs), abs=CLOSE)
            assert ours.tables.keys() == theirs.tables.keys()
            for name, table in ours.tables.items():
                pd.testing.assert_frame_equal(table, theirs.tables[name], rtol=CLOSE, atol=CLOSE, obj=name)
    return {name for result in on_cpu for name in result.protocols}


def values(result):
    return {metric.id: metric.value for metric in result.metrics}


def test_every_protocol(tmp_path):
    groups = [(circuit_protocols, "gpt2"), (scans_and_edits, "gpt2"), (searches, "llama")]
    ran = [compare_devices(runs, tmp_path / runs.__name__, family) for runs, family in groups]
    assert set().union(*ran) == set(protocols())


def test_every_ablation(tmp_path):
    compare_devices(ablations, tmp_path, "llama")


@pytest.mark.parametrize("family", ["neox", "gemma2", "gemma3"])
def test_other_kinds_of_block(tmp_path, family):
    # The check at load runs the plain executors too.
    compare_devices(edges, tmp_path, family, ["fast"])


def test_a_tensor_that_is_left_on_the_cpu_is_caught(tmp_path, monkeypatch):
    usual = Block.mlp
    monkeypatch.setattr(Block, "mlp", lambda *args, **kwargs: usual(*args, **kwargs) + torch.zeros(1))
    with pytest.raises(RuntimeError, match="same device"):
        compare_devices(edges, tmp_path, "llama", ["fast"])
