description: The eight heads that predict an acronym's letters
model: openai-community/gpt2
task: acronym
source: García-Carrasco et al., arXiv 2405.04156, and their code
roles:
  letter_mover:
    nodes: [L8H11, L9H9, L10H10, L11H4]
  propagator:
    nodes: [L5H8]
  previous_token:
    nodes: [L1H0, L2H2, L4H11]
