"""Prompts as text and as tokens, from rows or from templates."""

from circuiteval.prompts.prompt import ALIGN, ANY_LENGTHS, LEVELS, MULTI_TOKEN, InvalidRow, LengthOptions, Prompt
from circuiteval.prompts.prompt_set import END, MIN_GROUP, PromptSet, TokenizedPrompt, Tokens
