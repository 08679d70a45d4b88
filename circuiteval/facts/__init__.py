"""The facts, questions and phrase lists that the model evals ask about, and their tokens."""
