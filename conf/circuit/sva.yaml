description: Twelve heads for subject-verb agreement, weak even in their source
model: openai-community/gpt2
task: sva
source: Africa, arXiv 2506.22105, and his code
roles:
  agreement:
    nodes: [L0H4, L0H8, L1H0, L1H1, L2H1, L2H6, L6H0, L9H4, L10H0, L11H4, L11H6, L11H7]
