description: Subject-verb agreement
task: sva
