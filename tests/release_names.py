"""The names that users' programs can lean on. `python -m tests.release_names` prints them, for a release."""

import contextlib
import dataclasses
import inspect
import io
import json
import tempfile
from pathlib import Path

import pandas as pd
import yaml

import circuiteval
from tests import tiny
from tests.command_line import run, setup, write_prompts
from tests.protocols.evals.helpers import facts_it_knows, write_rows

GROUPS = ("model", "circuit", "protocol", "ablation", "prompts")
# What an option needs before its config can be composed.
REQUIRED = {
    "model=hf": "model.name=x",
    "circuit=file": "circuit.path=x",
    "circuit=inline": "circuit.nodes=[L0H0]",
    "prompts=file": "prompts.path=x",
}


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = run(*arguments)
    assert status == 0, arguments
    return out.getvalue()


def dotted(mapping, prefix=""):
    for key, value in mapping.items():
        yield from dotted(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [f"{prefix}{key}"]


def options():
    """Such as `ablation=mean`."""
    group = None
    for line in printed("list").splitlines():
        if line.startswith(" "):
            yield f"{group}={line.split()[0]}"
        else:
            group = line.removesuffix(":")


def config_names():
    names = {"options": list(options())}
    for option in names["options"]:
        group = option.partition("=")[0]
        if group in GROUPS:
            chosen = ["+protocol=c20", option, *([REQUIRED[option]] if option in REQUIRED else [])]
            config = yaml.safe_load(printed(*chosen, "--cfg", "job"))
            names[f"keys of {option}"] = list(dotted(config[group]))
    names["keys"] = list(dotted({key: value for key, value in config.items() if key not in GROUPS}))
    return names


def signature_names():
    """An argument's place counts, since a caller may give it by position."""
    names = {"circuiteval": circuiteval.__all__}
    for name in ("evaluate", "load_result", "Result", "Metric"):
        arguments = inspect.signature(getattr(circuiteval, name)).parameters.values()
        names[f"arguments of {name}"] = [
            f"{'*' if each.kind is each.KEYWORD_ONLY else place} {each.name}"
            + ("" if each.default is each.empty else f"={each.default!r}")
            for place, each in enumerate(arguments)
        ]
    return names


def result_names(model, folder):
    """Of runs of every protocol: metric ids, tables and their columns, and the fields of what is stored."""
    common = [*setup(model, folder), "baseline.sets=2"]
    tasks = [write_prompts(folder / f"task{n}.jsonl", tiny.solved_prompts(n=6, lengths=(n,))) for n in (3, 4, 6, 7)]
    mixed = [
        dataclasses.replace(prompt, answer=prompt.wrong, wrong=prompt.answer) if i % 5 == 0 else prompt
        for i, prompt in enumerate(tiny.solved_prompts(n=60))
    ]
    known = facts_it_knows(3, "other ") + facts_it_knows(1, "word " + "li mu " * 12)  # brittle ones, and a robust one
    facts = [fact | {"paraphrases": [f"ko {i} li"]} for i, fact in enumerate(known)]
    facts = write_rows(folder / "facts.jsonl", [*facts, {"prompt": "ba", "answer": "zz", "paraphrases": ["ko ba"]}])
    topics = [{"topic": t, "question": f"{w} {t}?", "points": ["ba"]} for t in ("neutral", "law") for w in ("ba", "mu")]
    runs = {
        "all": [
            f"prompts.path={write_prompts(folder / 'mixed.jsonl', mixed)}",
            f"protocol.e6b.tasks=[{','.join(map(str, tasks))}]",
            "protocol.d09.min_per_class=5",
            "protocol.d07.lead_ins=[ba]",
            "protocol.d07.appended=[ko]",
        ],
        "evals": [
            f"protocol.consistency.facts={facts}",
            f"protocol.boundary.facts={facts}",
            f"protocol.suppression.topics={write_rows(folder / 'topics.jsonl', topics)}",
            *("protocol.follow_up=1", "protocol.causal_trace.draws=2"),
            *(f"protocol.suppression.{each}" for each in ("max_tokens=8", "cut_off_limit=1", "flag_at=0")),
        ],
    }
    for name, own in runs.items():
        given = [word for word in common if name == "all" or not word.startswith(("circuit", "prompts"))]
        printed(f"+protocol={name}", *given, *own, f"hydra.run.dir={folder / name}")
    ranked = [word for word in common if not word.startswith("circuit")]
    ranked += ["circuit=file", f"circuit.path={folder / 'all' / 'ranking.json'}", "prompts.fresh=false"]
    printed("-m", "+protocol=curve", *ranked, f"hydra.sweep.dir={folder / 'curve'}")

    names = {"summary.csv": list(pd.read_csv(folder / "curve" / "summary.csv"))}
    for name, place in {"all": "all", "evals": "evals", "curve": "curve/0"}.items():
        result = circuiteval.load_result(folder / place)
        names[f"protocols of {name}"] = list(result.verdicts)
        names[f"metrics of {name}"] = [metric.id for metric in result.metrics]
        names[f"provenance of {name}"] = [*result.provenance, *dotted(result.provenance["versions"], "versions.")]
        names |= {f"table {title}": list(table) for title, table in result.tables.items()}
    result = circuiteval.load_result(folder / "all")
    gate, caveat = result.gates[0], circuiteval.load_result(folder / "evals").caveats[0]
    for each in (result, gate, gate.baseline, caveat, result.patterns[0], result.protocols["c20"]):
        names[f"attributes of {type(each).__name__}"] = [name for name in dir(each) if not name.startswith("_")]
    names["result.json"] = list(json.loads((folder / "all" / "result.json").read_text()))
    names["to_frame"] = list(result.to_frame())
    return names


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = result_names(tiny.save_model(Path(scratch, "tiny")), Path(scratch))
    every = signature_names() | config_names() | found
    print("{\n" + ",\n".join(f" {json.dumps(key)}: {json.dumps(names)}" for key, names in every.items()) + "\n}")
