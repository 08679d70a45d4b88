"""The one rule for whether a prompt begins with BOS. It reads the checkpoint, and never its name."""

from functools import partial
from typing import Any

from jinja2 import TemplateError

from circuiteval.models.families import Family

CHATML_TURN = "<|im_start|>"


def takes_bos(hf_tokenizer: Any, family: Family | None) -> bool:
    """Tell whether prompts begin with BOS, where the user doesn't say."""
    return hf_tokenizer.bos_token_id is not None and (family is None or family.bos) and not opens_turns(hf_tokenizer)


def opens_turns(hf_tokenizer: Any) -> bool:
    """Tell whether BOS is a chat's turn marker, which opens the model's own turn too."""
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
