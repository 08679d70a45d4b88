description: On the command line, as 'circuit.nodes=[L9H9,M8]' or 'circuit.edges=[input->M0,M0->logits]'
nodes: null
edges: null
