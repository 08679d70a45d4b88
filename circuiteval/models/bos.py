"""The one rule for whether a prompt begins with BOS. It reads the checkpoint, and never its name."""

from functools import partial
from typing import Any

from jinja2 import TemplateError

TRAINED_WITHOUT = ("gpt_neox",)  # Pythia and its kin, to which TransformerLens gives none either
CHATML_TURN = "<|im_start|>"


def takes_bos(hf_tokenizer: Any, model_type: str | None) -> bool:
    return hf_tokenizer.bos_token_id is not None and model_type not in TRAINED_WITHOUT and not opens_turns(hf_tokenizer)


def opens_turns(hf_tokenizer: Any) -> bool:
    """Tells whether BOS is a chat's turn marker, which opens the model's own turn too."""
    bos = hf_tokenizer.bos_token
    if bos == CHATML_TURN:  # A copy of the checkpoint may have been saved without its template.
        return True
    if not (bos and getattr(hf_tokenizer, "chat_template", None)):
        return False
    render = partial(hf_tokenizer.apply_chat_template, [{"role": "user", "content": "a"}], tokenize=False)
    try:
        asked, answering = render(), render(add_generation_prompt=True)
    except TemplateError:  # It takes no plain question, so it shows no turn.
        return False
    return bool(answering.count(bos) > asked.count(bos))
