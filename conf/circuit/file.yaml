description: Your own file, as circuit.path
path: ???
