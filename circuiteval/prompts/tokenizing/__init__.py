"""From prompts as text to checked tokens."""
