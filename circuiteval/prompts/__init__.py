"""Prompts as text and as tokens, from rows or from templates."""

from circuiteval.prompts.prompt import LEVELS, Prompt
from circuiteval.prompts.prompt_set import END, MIN_GROUP, PromptSet, TokenizedPrompt, Tokens
