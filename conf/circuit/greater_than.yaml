description: The heads and MLPs that predict a later year
model: openai-community/gpt2
task: greater_than
source: Hanna et al., arXiv 2305.00586, and their code
roles:
  year_reader:
    nodes: [L0H1, L0H3, L0H5, M0, M1, M2, M3]
  year_mover:
    nodes: [L5H1, L5H5, L6H9, L7H10, L8H8, L8H11, L9H1]
  comparison:
    nodes: [M8, M9, M10, M11]
