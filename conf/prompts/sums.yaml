description: Two-digit sums, for SmolLM2, whose answers are two tokens
task: sums
