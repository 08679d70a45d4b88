description: Indirect object identification
task: ioi
