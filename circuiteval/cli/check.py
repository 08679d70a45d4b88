"""`check`: validates a set-up without the weights, and shows how its prompts are tokenised."""

from typing import NoReturn

from circuiteval.cli.arguments import key_of, parse_arguments, parse_override
from circuiteval.cli.compose import composed, job_from
from circuiteval.cli.config_dir import check_config_dir
from circuiteval.core.errors import InputError
from circuiteval.files.reading import reading_caveats
from circuiteval.models.answer_tokens import token_text
from circuiteval.models.info import ModelInfo
from circuiteval.prompts.prompt_set import END, TokenizedPrompt, Tokens
from circuiteval.protocols.framework.context import RunContext
from circuiteval.reporting.console import say
from circuiteval.runner.selection import select
from circuiteval.runner.setup import prepare
from circuiteval.runner.stored import prepare_stored

SHOWN_PROMPTS = 3
SHOWN_ANSWERS = 6


def check(argv: list[str]) -> int:
    arguments = parse_arguments(argv)
    check_config_dir(arguments)
    if any(key_of(text) == "sweeps" or parse_override(text).is_sweep_override() for text in arguments.overrides):
        raise InputError("check takes one set-up. Give one value for each key.")
    chosen = "protocol" in map(key_of, arguments.overrides)
    config = composed(arguments, arguments.overrides + ["+protocol=patching"] * (not chosen))
    job = job_from(config, config.hydra)
    selected = select(job.config.protocol)
    with reading_caveats() as of_files:
        if selected[0].source:
            context, _, notes = prepare_stored(job, selected[0])
        else:
            context, notes = prepare(job, selected, _no_weights)
    notes += dict.fromkeys(of_files)
    _describe(context)
    for note in notes:
        say(f"Note: {note}", "yellow")
    say("The set-up is valid. No weights were loaded.", "green")
    return 0


def _no_weights(info: ModelInfo) -> NoReturn:
    raise RuntimeError("check asked for the weights.")


def _describe(context: RunContext) -> None:
    info, prompts = context.model_info, context.prompts
    say(f"Model:   {info.name}, {info.n_layers} layers of {info.n_heads} heads")
    if selection := context.selection:
        say(f"Circuit: {context.circuit.name}, {selection.size}; {selection.graph.never_ablated}")
        say("         " + " ".join(f"{name}@{'|'.join(at)}" if at else name for name, at in selection.members.items()))
    if not len(prompts):
        return
    lengths = [len(item.tokens) for item in prompts.items]
    say(
        f"Prompts: {len(prompts)}, of {min(lengths)} to {max(lengths)} tokens, "
        f"{'with' if info.tokenizer.bos else 'without'} BOS, in {len({item.group for item in prompts.items})} groups"
    )
    say(f"Ablation: {context.ablation.name}; its reference: {context.ablation.reference(prompts)}")
    for item in sorted(prompts.items, key=lambda item: item.prompt.row)[:SHOWN_PROMPTS]:
        _show(context, item)


def _show(context: RunContext, item: TokenizedPrompt) -> None:
    def spelled(tokens: Tokens) -> list[str]:
        return [repr(token_text(context.tokenizer, token)) for token in tokens]

    def some(tokens: Tokens) -> str:
        more = len(tokens) - SHOWN_ANSWERS
        return " ".join(spelled(tokens[:SHOWN_ANSWERS])) + (more > 0) * f" and {more} more"

    names = dict.fromkeys([*item.positions, *context.selection.position_names, END])
    say(f"\nRow {item.prompt.row}: answer {some(item.answer)}; wrong {some(item.wrong)}", "bold")
    say(f"{'':>5} {'token':<20}{'counterfactual':<20}position", "dim")
    others = spelled(item.counterfactual) if item.counterfactual else [""] * len(item.tokens)
    for index, (token, other) in enumerate(zip(spelled(item.tokens), others, strict=True)):
        here = " ".join(name for name in names if item.index_of(name) == index)
        say(f"{index:>5} {token:<20}{other:<20}{here}".rstrip())
