"""A language model: what is known without its weights, its tokenizer, and loading it."""

from circuiteval.models.info import ModelInfo, read_model_info
from circuiteval.models.tokenizer import Tokenizer, holder
