"""Tasks: templates and word lists, and drawing prompts from them."""
