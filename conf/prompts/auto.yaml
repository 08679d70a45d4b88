description: The circuit's task
