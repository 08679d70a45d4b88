description: The 26 heads of indirect object identification, at their positions
model: openai-community/gpt2
task: ioi
source: Wang et al., arXiv 2211.00593, and their code
roles:
  name_mover:
    nodes: [L9H9, L9H6, L10H0]
    at: [END]
  backup_name_mover:
    nodes: [L9H0, L9H7, L10H1, L10H2, L10H6, L10H10, L11H2, L11H9]
    at: [END]
  negative_name_mover:
    nodes: [L10H7, L11H10]
    at: [END]
  s_inhibition:
    nodes: [L7H3, L7H9, L8H6, L8H10]
    at: [END]
  induction:
    nodes: [L5H5, L5H8, L5H9, L6H9]
    at: [S2]
  duplicate_token:
    nodes: [L0H1, L0H10, L3H0]
    at: [S2]
  previous_token:
    nodes: [L2H2, L4H11]
    at: [S1+1]
