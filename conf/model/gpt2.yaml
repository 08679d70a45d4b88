description: GPT-2 small, 12 layers of 12 heads
name: openai-community/gpt2
