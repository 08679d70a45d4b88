description: Zero
name: zero
