description: Nodes on the command line, as 'circuit.nodes=[L9H9,M8]'
nodes: ???
