"""The three scans of a whole model: consistency, suppression and boundary."""
