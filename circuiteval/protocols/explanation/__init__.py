"""What a model does on a task, and what each node of a circuit does for it."""
