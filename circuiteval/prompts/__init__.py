"""Prompts as text and as tokens, from rows or from templates."""

from circuiteval.core.positions import END, OTHER, other_than
from circuiteval.prompts.prompt import (
    ALIGN,
    ANY_LENGTHS,
    LEVELS,
    MULTI_TOKEN,
    InvalidRow,
    LengthOptions,
    Prompt,
    Scoring,
)
from circuiteval.prompts.prompt_set import MIN_GROUP, PromptSet
from circuiteval.prompts.tokenized import Answers, TokenizedPrompt, Tokens
