description: A previous-token head and five induction heads
model: openai-community/gpt2
task: induction
source: The community's usual list; the mechanism is from Olsson et al., arXiv 2209.11895
roles:
  previous_token:
    nodes: [L4H11]
  induction:
    nodes: [L5H1, L5H5, L6H9, L7H2, L7H10]
