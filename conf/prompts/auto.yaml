description: The circuit's task, or ioi where it names none
