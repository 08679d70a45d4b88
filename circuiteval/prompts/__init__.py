"""Prompts as text and as tokens, from rows or from templates."""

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
from circuiteval.prompts.tokenized import END, OTHER, Answers, TokenizedPrompt, Tokens, other_than
