description: No circuit, for ranking a model's nodes with patching
