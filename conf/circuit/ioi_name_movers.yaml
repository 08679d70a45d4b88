description: A control, with only the three name movers of the IOI circuit
model: openai-community/gpt2
task: ioi
source: Wang et al., arXiv 2211.00593
roles:
  name_mover:
    nodes: [L9H9, L9H6, L10H0]
