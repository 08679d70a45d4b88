description: Your own rows or templates, as prompts.path
path: ???
