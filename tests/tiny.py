"""Tiny random models and a tokenizer for them, built on the spot."""

import random
import string
from dataclasses import replace

import torch
import transformers
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, pre_tokenizers

from circuiteval.models.tokenizer import Tokenizer
from circuiteval.prompts.prompt import Prompt

FAMILIES = ("gpt2", "neox", "llama")
LAYERS, HEADS, CONTEXT = 3, 4, 512
WORDS = [a + b for a in "bdklmnpt" for b in "aeiou"]


def hf_tokenizer():
    """Byte-level, so that it reads any text. Each of WORDS is one token, with a leading space or without."""
    tokens = ["<|endoftext|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    merges = [tuple(word) for word in WORDS]
    merges += [("Ġ", piece) for piece in [*WORDS, *string.ascii_letters]]
    tokens += [a + b for a, b in merges]
    backend = Backend(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=tokens[0], eos_token=tokens[0])


def tokenizer(bos=True):
    hf = hf_tokenizer()
    return Tokenizer(hf, bos=bos, n_ctx=CONTEXT, vocab_size=len(hf))


def hf_model(family, seed=0, **settings):
    """gpt2 has sequential blocks, neox parallel ones, and llama grouped-query attention."""
    common = {
        "vocab_size": len(hf_tokenizer()),
        "hidden_size": 32,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "max_position_embeddings": CONTEXT,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    gated = {"intermediate_size": 48, "num_key_value_heads": 2}
    config, own = {
        "gpt2": (transformers.GPT2Config, {}),
        "neox": (transformers.GPTNeoXConfig, {"intermediate_size": 48}),
        "llama": (transformers.LlamaConfig, gated),
        "qwen2": (transformers.Qwen2Config, gated),
        "mistral": (transformers.MistralConfig, gated),
        "gemma2": (transformers.Gemma2Config, {**gated, "head_dim": 8, "final_logit_softcapping": 3.0}),
        "qwen3": (transformers.Qwen3Config, {**gated, "head_dim": 16}),
        "gemma3": (transformers.Gemma3TextConfig, {**gated, "head_dim": 8}),
        "opt": (transformers.OPTConfig, {"ffn_dim": 48, "word_embed_proj_dim": 32}),
        "gptj": (transformers.GPTJConfig, {"rotary_dim": 4}),
        "neo": (transformers.GPTNeoConfig, {"attention_types": [[["global", "local", "global"], 1]], "window_size": 3}),
        "olmo2": (transformers.Olmo2Config, gated),
        "phi3": (transformers.Phi3Config, {**gated, "pad_token_id": None}),
        "bloom": (transformers.BloomConfig, {}),
        "mpt": (transformers.MptConfig, {}),
        "bigcode": (transformers.GPTBigCodeConfig, {}),
        "lfm2": (transformers.Lfm2Config, {**gated, "layer_types": ["conv", "full_attention", "conv"]}),
    }[family]
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(
        config(**{**common, **own, **settings}), attn_implementation="eager"
    )
    model.config.architectures = [type(model).__name__]
    return scrambled(model)


@torch.no_grad()
def scrambled(model):
    """With large weights, and biases and gains that aren't 0 and 1, so that every node matters."""
    for weight in model.parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    return model.eval()


def save_model(folder, family="gpt2", seed=0):
    hf_model(family, seed).save_pretrained(folder)
    hf_tokenizer().save_pretrained(folder)
    return folder


def prompts(n=24, seed=0, lengths=(5,), counterfactuals=True):
    """Strings of WORDS that share their first two, with a position X at the third or fourth."""
    rng = random.Random(seed)

    def text(length):
        return " ".join(["ba", "ko", *rng.choices(WORDS, k=length - 2)])

    made = []
    for row in range(n):
        length = lengths[row % len(lengths)]
        answer, wrong = rng.sample(WORDS, 2)
        prompt, counterfactual = text(length), text(length) if counterfactuals else None
        while counterfactual == prompt:
            counterfactual = text(length)
        made.append(
            Prompt(
                prompt,
                (f" {answer}",),
                (f" {wrong}",),
                counterfactual,
                template=f"t{length}",
                positions={"X": 3 * rng.randrange(2, min(4, length))},
                row=row + 1,
            )
        )
    return made


def continued_prompts(**settings):
    """Prompts with answers of one to four tokens: alone or in lists, and with or without a common beginning."""
    shapes = [
        ([" {} {}"], [" {2} {3}"]),
        ([" {} {} {}"], [" {3}"]),
        ([" {} {}"], [" {0} {2} {3}"]),
        ([" {} {}", " {0} {2}", " {3}"], [" {0} {3} {1} {2}", " {2} {1}"]),
        ([" {}"], [" {1}"]),
    ]
    made = []
    for prompt in prompts(**settings):
        words = random.Random(prompt.row).sample(WORDS, 4)
        answer, wrong = (tuple(each.format(*words) for each in side) for side in shapes[prompt.row % len(shapes)])
        made.append(replace(prompt, answer=answer, wrong=wrong))
    return made


@torch.no_grad()
def solved_prompts(model=None, **settings):
    """Prompts whose answers are the words that the model (by default the tiny GPT-2) likes most and least."""
    model, words = model or hf_model("gpt2"), tokenizer()
    ids = [words.pieces(f" {word}")[0] for word in WORDS]
    solved = []
    for prompt in prompts(**settings):
        logits = model(torch.tensor([words.encode(prompt.text)])).logits[0, -1, ids]
        best, worst = WORDS[logits.argmax()], WORDS[logits.argmin()]
        solved.append(replace(prompt, answer=(f" {best}",), wrong=(f" {worst}",)))
    return solved


def solved_continued_prompts(model):
    """Solved prompts in which the answer and the wrong one go on with a second token."""
    return [
        replace(each, answer=(f"{each.answer[0]} ko",), wrong=(f"{each.wrong[0]} ba",))
        for each in solved_prompts(model)
    ]
