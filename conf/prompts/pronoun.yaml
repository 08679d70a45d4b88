description: The pronoun that fits a name
task: pronoun
