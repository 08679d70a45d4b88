"""`check`: validates a set-up without the weights, and shows how its prompts are tokenised."""

from typing import NoReturn

from circuiteval.circuits.circuit import position_names
from circuiteval.cli.arguments import key_of, parse_arguments, parse_override
from circuiteval.cli.compose import composed, job_from
from circuiteval.cli.config_dir import check_config_dir
from circuiteval.core.errors import InputError
from circuiteval.engine.ablations.methods import reference_of
from circuiteval.models.answer_tokens import token_text
from circuiteval.models.info import ModelCard
from circuiteval.prompts.prompt_set import END, Item, Tokens
from circuiteval.protocols.framework.context import Study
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
    if selected[0].source:
        study, _, notes = prepare_stored(job, selected[0])
    else:
        study, notes = prepare(job, selected, _no_weights)
    _describe(study)
    for note in notes:
        say(f"Note: {note}", "yellow")
    say("The set-up is valid. No weights were loaded.", "green")
    return 0


def _no_weights(card: ModelCard) -> NoReturn:
    raise RuntimeError("check asked for the weights.")


def _describe(study: Study) -> None:
    card, prompts = study.card, study.prompts
    say(f"Model:   {card.name}, {card.n_layers} layers of {card.n_heads} heads")
    if study.circuit.sites:
        say(f"Circuit: {study.circuit.name}, {len(study.circuit.sites)} of {len(study.universe)} nodes")
        say("         " + " ".join(map(str, study.circuit.sites)))
    if not len(prompts):
        return
    lengths = [len(item.tokens) for item in prompts.items]
    say(
        f"Prompts: {len(prompts)}, of {min(lengths)} to {max(lengths)} tokens, "
        f"{'with' if card.tokenizer.bos else 'without'} BOS, in {len({item.group for item in prompts.items})} groups"
    )
    say(f"Ablation: {study.ablation}; its reference: {reference_of(study.ablation, prompts)}")
    for item in sorted(prompts.items, key=lambda item: item.prompt.row)[:SHOWN_PROMPTS]:
        _show(study, item)


def _show(study: Study, item: Item) -> None:
    def spelled(tokens: Tokens) -> list[str]:
        return [repr(token_text(study.tokenizer, token)) for token in tokens]

    def some(tokens: Tokens) -> str:
        more = len(tokens) - SHOWN_ANSWERS
        return " ".join(spelled(tokens[:SHOWN_ANSWERS])) + (more > 0) * f" and {more} more"

    names = dict.fromkeys([*item.positions, *position_names(study.circuit.sites), END])
    say(f"\nRow {item.prompt.row}: answer {some(item.answer)}; wrong {some(item.wrong)}", "bold")
    say(f"{'':>5} {'token':<20}{'counterfactual':<20}position", "dim")
    others = spelled(item.counterfactual) if item.counterfactual else [""] * len(item.tokens)
    for index, (token, other) in enumerate(zip(spelled(item.tokens), others, strict=True)):
        here = " ".join(name for name in names if item.index_of(name) == index)
        say(f"{index:>5} {token:<20}{other:<20}{here}".rstrip())
