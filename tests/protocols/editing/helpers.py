from unittest.mock import patch

import torch

from circuiteval.models.edits import EDIT_FILE, read_edit
from tests import tiny
from tests.protocols.evals.helpers import run

ROME = {"prompt": "ba ko li mu ko", "subject": "li mu", "answer": "na", "layer": 0}
# The ends of the names of the output matrices, in all the tiny families.
MLP_OUT = ("mlp.c_proj", "dense_4h_to_h", "down_proj", "fc_out", "fc2")


def edited(model, output=None, on=None, **settings):
    """Run `edit`, and accept one that hasn't taken, since a random model can seldom be taught an answer."""
    own = {f"protocol.{key}": value for key, value in ({"steps": 20} | settings).items()}
    with patch("circuiteval.protocols.editing.changes._require_taken"):
        return run(model, "edit", output, own | (on or {}))


def file_of(result):
    return result.folder / EDIT_FILE


def mlp_matrix(model, layer):
    """Return a layer's MLP output matrix, in a plain Hugging Face model."""
    return [module for name, module in model.named_modules() if name.endswith(MLP_OUT)][layer]


@torch.no_grad()
def by_hand(model, path):
    """Write a file's rank-one changes into a plain Hugging Face model."""
    for change in read_edit(path).changes:
        module = mlp_matrix(model, change.target.layer)
        update = torch.outer(torch.tensor(change.delta), torch.tensor(change.direction))
        module.weight += update if isinstance(module, torch.nn.Linear) else update.T
    return model


@torch.no_grad()
def logprobs(model, text):
    return model(torch.tensor([tiny.tokenizer().encode(text)])).logits[0].log_softmax(-1)


def probability(model, prompt, word):
    (token,) = tiny.tokenizer().pieces(f" {word}")
    return float(logprobs(model, prompt)[-1, token].exp())
