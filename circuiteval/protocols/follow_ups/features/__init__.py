"""SAE features: which of them serve an answer, or the hedges of a reply."""
