"""Dictionaries whose features are known, and plain torch hooks to check ablations with."""

import torch
from sae_lens import SAE

from tests import tiny
from tests.protocols.evals import helpers

WIDTH = 32
PROMPT = "ba ko li mu te"
ANSWER = "pa"
WORDS = tiny.tokenizer()
SENTENCES = [prompt.text for prompt in tiny.prompts(n=12, seed=1, lengths=(4, 7))]


def rotation(first=None, seed=0):
    """Orthonormal rows, of which the first may be given."""
    columns = torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(seed))
    if first is not None:
        columns[:, 0] = first
    q, r = torch.linalg.qr(columns)
    return (q * r.diagonal().sign()).T


def dictionary(rows=None, hook="blocks.1.hook_resid_post", metadata=(), **config):
    """Each row and its opposite. Under a ReLU, a whole rotation rebuilds any vector exactly."""
    rows = rotation() if rows is None else rows
    config = {"architecture": "standard", "d_in": rows.shape[1], "d_sae": 2 * len(rows)} | config
    sae = SAE.from_dict(config | {"metadata": {"hook_name": hook, "model_name": "tiny", **dict(metadata)}})
    sae.W_dec.data = torch.cat([rows, -rows]).to(sae.dtype)
    if config["architecture"] != "matching_pursuit":
        sae.W_enc.data = sae.W_dec.data.T.contiguous()
    return sae


def saved(folder, sae=None):
    (dictionary() if sae is None else sae).save_model(folder / "sae")
    return folder / "sae"


def features(model, sae, folder, output=None, run=(), **settings):
    """`model` is a folder or a Hugging Face model. `run` holds keys outside `protocol`."""
    corpus = folder / "corpus.txt"
    corpus.write_text("\n".join(SENTENCES))
    case = {} if settings.keys() & {"question", "path"} else {"prompt": PROMPT, "answer": ANSWER}
    own = {"sae": sae, "corpus": corpus, "top": 5, "random_sets": 3} | case | settings
    keys = {f"protocol.{key}": value for key, value in own.items()} | {"engine": "hooks", **dict(run)}
    return helpers.run(model, "features", output, keys)


def named_tiny(family, **settings):
    model = tiny.hf_model(family, **settings)
    model.config.name_or_path = "tiny"
    return model


@torch.no_grad()
def run_with(model, tokens, module, change=0, before=False):
    """The log-probabilities with `change` added to a module's output, or to its input; and what was there."""
    seen = []

    def hook(module, inputs, output=None):
        given = inputs if before else output
        value = given[0] if isinstance(given, tuple) else given
        seen.append(value[0].clone())
        return (value + change, *given[1:]) if isinstance(given, tuple) else value + change

    with (module.register_forward_pre_hook if before else module.register_forward_hook)(hook):
        return model(torch.tensor([tokens])).logits[0].log_softmax(-1), seen[0]


def lost(model, tokens, targets, module, removed, before=False):
    """The targets' log-probability that is lost when (position, vector) pairs are subtracted."""
    clean, stream = run_with(model, tokens, module, before=before)
    change = torch.zeros_like(stream)
    for position, vector in removed:
        change[position] -= vector
    ablated, _ = run_with(model, tokens, module, change, before)
    return sum(float(clean[at - 1, tokens[at]] - ablated[at - 1, tokens[at]]) for at in targets)
