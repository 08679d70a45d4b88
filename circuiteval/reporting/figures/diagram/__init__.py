"""The diagram of a circuit for a paper: token positions across, depth upwards, and its groups as boxes."""
