"""The figures of `explain`, from hooks on a Hugging Face model and none of the engine."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from circuiteval.circuits import HEADS, NEURONS, Node
from tests import tiny

POSITIONS = ("X", "X+1", "END", "OTHER")


def parts_of(model, layer):
    """Return a layer's attention output, its MLP's down projection, and what adds each of them to the stream."""
    if model.config.model_type == "gpt2":
        block = model.transformer.h[layer]
        return block.attn.c_proj, block.mlp.c_proj, block.attn.c_proj, block.mlp
    if model.config.model_type == "gpt_neox":
        block = model.gpt_neox.layers[layer]
        return block.attention.dense, block.mlp.dense_4h_to_h, block.attention.dense, block.mlp
    block = model.model.layers[layer]
    added = (block.self_attn.o_proj, block.mlp)
    if model.config.model_type == "gemma2":
        added = (block.post_attention_layernorm, block.post_feedforward_layernorm)
    return block.self_attn.o_proj, block.mlp.down_proj, *added


def final_norm(model):
    base = model.base_model
    return next(getattr(base, name) for name in ("ln_f", "final_layer_norm", "norm") if hasattr(base, name))


@contextmanager
def editing(model, node, edit):
    """Pass a node's values, as [position, feature], through `edit`."""
    heads_out, down, _, mlp = parts_of(model, node.layer)

    def changed(values, columns):
        values = values.clone()
        values[0, :, columns] = edit(values[0, :, columns].clone())
        return values

    if node.is_mlp:
        handle = mlp.register_forward_hook(lambda module, given, output: changed(output, slice(None)))
    else:
        width = 1 if node.kind == NEURONS else model.config.hidden_size // tiny.HEADS
        columns = slice(node.unit * width, (node.unit + 1) * width)
        module = heads_out if node.kind == HEADS else down
        handle = module.register_forward_pre_hook(lambda module, given: (changed(given[0], columns),))
    with handle:
        yield


class Plain:
    """One prompt, ablated with its counterfactual."""

    def __init__(self, model, prompt):
        words = tiny.tokenizer()
        self.model = model
        self.tokens = words.encode(prompt.text)
        self.counterfactual = words.encode(prompt.counterfactual)
        (self.answer,), (self.wrong,) = words.pieces(*prompt.answer), words.pieces(*prompt.wrong)
        x = words.token_at(prompt.text, prompt.positions["X"])
        self.at = {"X": [x], "X+1": [x + 1], "END": [len(self.tokens) - 1]}
        self.at["OTHER"] = [i for i in range(len(self.tokens)) if [i] not in self.at.values()]
        self.full = self.ld()

    @torch.no_grad()
    def run(self, tokens=None, **options):
        return self.model(torch.tensor([tokens or self.tokens]), **options)

    def ld(self):
        logits = self.run().logits[0, -1]
        return float(logits[self.answer] - logits[self.wrong])

    def values(self, node, tokens=None):
        seen = []
        with editing(self.model, node, lambda values: seen.append(values) or values):
            self.run(tokens)
        return seen[0]

    @contextmanager
    def ablating(self, nodes, indices):
        ablated = {node: self.values(node, self.counterfactual) for node in nodes}
        where = torch.isin(torch.arange(len(self.tokens)), torch.tensor(indices))[:, None]
        with ExitStack() as hooks:
            for node in nodes:
                hooks.enter_context(editing(self.model, node, lambda own, node=node: ablated[node].where(where, own)))
            yield

    def effect(self, nodes, position):
        with self.ablating(nodes, self.at[position]):
            return self.full - self.ld()

    def direct_effect(self, node):
        """Change the final norm's input by as much as ablating the node changes what its own layer adds."""
        adds = parts_of(self.model, node.layer)[2 if node.kind == HEADS else 3]
        seen = []

        def record():
            with adds.register_forward_hook(lambda module, given, output: seen.append(output)):
                self.run()

        record()
        with self.ablating([node], self.at["END"]):
            record()
        with final_norm(self.model).register_forward_pre_hook(lambda module, given: given[0] + seen[1] - seen[0]):
            return self.full - self.ld()

    def attention(self, head, position):
        pattern = self.run(output_attentions=True).attentions[head.layer][0, head.unit]
        row = pattern[[i for i in self.at[position] if i]].mean(0)
        return {name: float(row[[i for i in indices if i]].sum()) for name, indices in self.at.items()}


def expected_row(plains, name):
    node = Node.named(name)
    effects = {position: np.mean([each.effect([node], position) for each in plains]) for position in POSITIONS}
    position = max(effects, key=lambda each: abs(effects[each]))
    direct = np.mean([each.direct_effect(node) for each in plains])
    row = {"position": position, "effect": effects[position], "direct_effect": direct, "attends_to": ""}
    if node.kind == HEADS:
        attention = defaultdict(float)
        for each in plains:
            for key, share in each.attention(node, position).items():
                attention[key] += share / len(plains)
        row |= {"attends_to": max(attention, key=attention.get), "attention": max(attention.values())}
    return row
