description: Continue a repeated sequence
task: induction
