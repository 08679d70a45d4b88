"""`check`: validates a set-up without the weights, shows how its prompts are tokenised, and sizes its memory."""

from dataclasses import replace
from typing import NoReturn

from circuiteval.cli.arguments import key_of, parse_arguments, parse_override
from circuiteval.cli.compose import composed, job_from
from circuiteval.config import RunConfig
from circuiteval.core import InputError, note
from circuiteval.core.caveats import gathered_notes
from circuiteval.models import ModelInfo
from circuiteval.models.token_labels import token_labels
from circuiteval.prompts import END, Answers, TokenizedPrompt, Tokens
from circuiteval.prompts.tokenizing.answers import answer_labels
from circuiteval.protocols import Needs, RunContext
from circuiteval.reporting.console import say
from circuiteval.runner.circuit_setup import with_circuit
from circuiteval.runner.selection import select
from circuiteval.runner.setup import prepare, with_workload

SHOWN_PROMPTS = 3
SHOWN_ANSWERS = 6
SHOWN_NODES = 40


def check(argv: list[str]) -> int:
    arguments = parse_arguments(argv)
    if any(key_of(text) == "sweeps" or parse_override(text).is_sweep_override() for text in arguments.overrides):
        raise InputError("check takes one set-up. Give one value for each key.")
    groups = {key_of(text).partition(".")[0] for text in arguments.overrides}
    # With no protocol, it checks what was given: prompts need no circuit, and a circuit needs no prompts.
    stand_ins = ["+protocol=patching", *(["circuit=none"] if groups & {"prompts", "circuit"} == {"prompts"} else [])]
    config = composed(arguments, [*arguments.overrides, *([] if "protocol" in groups else stand_ins)])
    job = job_from(config, config.hydra)
    selected = select(job.config.protocol)
    with gathered_notes() as notes:
        job, circuit = with_circuit(job, selected)
        if "protocol" not in groups:
            needs = Needs.PROMPTS if "prompts" in groups or circuit.task else Needs.CIRCUIT
            selected = [replace(selected[0], protocol=replace(selected[0].protocol, needs=needs, takes_ranking=True))]
        ablates = any(each.protocol.needs.ablation for each in selected)
        context = prepare(job, selected, circuit, _no_weights, ask_model=False)
        _describe(context, ablates)
        _check_memory(with_workload(job, selected, context), job.config)
    for text in [*notes.methods, *notes.caveats]:
        say(f"Note: {text}", "yellow")
    say("The set-up is valid. No weights were loaded.", "green")
    return 0


def _no_weights(*_: object) -> NoReturn:
    raise RuntimeError("The weights were asked for in a check.")


def _check_memory(info: ModelInfo, config: RunConfig) -> None:
    # Torch is imported once the arguments are checked.
    from circuiteval.models.model import AbsentDevice, choose_device, footprint_of, require_room

    needed = footprint_of(info, config.model.dtype)
    say("\nMemory:  " + (f"at least {needed}" if needed else "not estimated for quantised weights"))
    try:
        require_room(info, config.model.dtype, choose_device(config.device))
    except AbsentDevice:
        note(f"This machine has no device={config.device}, so it isn't known whether the run fits there.")


def _describe(context: RunContext, ablates: bool) -> None:
    info = context.model_info
    prompts = context.prompts
    say(f"Model:   {info.name}, {info.n_layers} layers of {info.n_heads} heads")
    if selection := context.selection:
        name = "" if context.circuit.name == "inline" else f"{context.circuit.name}, "
        say(f"Circuit: {name}{selection.size}; {selection.graph.never_ablated}")
        nodes = selection.graph.nodes_in(selection)
        names = [f"{name}@{'|'.join(at)}" if at else name for name, at in nodes.graph.listing(nodes).items()]
        more = f" and {len(names) - SHOWN_NODES:,} more" if len(names) > SHOWN_NODES else ""
        say("         " + " ".join(names[:SHOWN_NODES]) + more)
    if not len(prompts):
        return
    lengths = [len(item.tokens) for item in prompts.items]
    say(
        f"Prompts: {len(prompts)}, of {min(lengths)} to {max(lengths)} tokens, "
        f"{'with' if info.tokenizer.bos else 'without'} BOS, in {len({item.group for item in prompts.items})} groups"
    )
    if ablates:
        say(f"Ablation: {context.ablation.name}; its reference: {context.ablation.reference(prompts)}")
    if context.task and (chosen := context.task.counterfactual):
        say(f"Counterfactual: {chosen.name}, {chosen.description}")
    items = sorted(prompts.items, key=lambda item: item.prompt.row)
    first_aligned = next((item for item in items if item.needs_alignment), None)
    first_multi_token = next((item for item in items if item.shared or item.is_continued), None)
    for place, item in enumerate(items):
        if place < SHOWN_PROMPTS or item is first_aligned or item is first_multi_token:
            _show_tokens(context, item)


def _show_tokens(context: RunContext, item: TokenizedPrompt) -> None:
    def labels_of(tokens: Tokens) -> list[str]:
        return list(map(repr, token_labels(context.tokenizer, tokens)))

    def first_answers(side: Answers) -> str:
        more = len(side) - SHOWN_ANSWERS
        some = side[:SHOWN_ANSWERS]
        whole = ("+".join(labels_of(answer)) for answer in some)
        labels = map(repr, answer_labels(context.tokenizer, item, some)) if item.cut else whole
        return " ".join(labels) + (f" and {more} more" if more > 0 else "")

    names = dict.fromkeys([*item.positions, *context.selection.position_names, END])
    say(f"\nRow {item.prompt.row}: answer {first_answers(item.answers)}; wrong {first_answers(item.wrongs)}", "bold")
    say(f"{'':>5} {'token':<20}{'counterfactual':<20}position", "dim")
    read = labels_of(item.counterfactual or ())
    others = [read[at] for at in item.alignment] if read else [""] * len(item.tokens)
    for index, (token, other) in enumerate(zip(labels_of(item.tokens), others, strict=True)):
        here = " ".join(name for name in names if index in item.indices_of(name))
        say(f"{index:>5} {token:<20}{other:<20}{here}".rstrip())
