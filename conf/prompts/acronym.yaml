description: The last letter of an acronym
task: acronym
