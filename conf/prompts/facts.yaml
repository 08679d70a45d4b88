description: The facts that the model knows, as prompts.domain and prompts.path say
task: facts
domain: null  # null: all of them
path: null  # a file of facts; null: the built-in ones
