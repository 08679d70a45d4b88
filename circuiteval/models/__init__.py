"""A language model: what is known without its weights, its tokenizer, and loading it."""
