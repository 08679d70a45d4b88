"""What an ablated node's output becomes. Both executors take their values from here."""
