"""One module for each protocol. It asks the engine for runs, and writes metrics and tables into `Findings`."""
