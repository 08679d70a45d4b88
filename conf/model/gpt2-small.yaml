description: The same as gpt2, by TransformerLens's name
name: openai-community/gpt2
