description: On the command line, as 'circuit.nodes=[L9H9,M8]' or as circuit.edges
nodes: null
edges: null
