description: A year later than the one given
task: greater_than
