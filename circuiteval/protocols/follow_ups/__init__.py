"""Follow-ups, which locate in the model what a scan flags."""
