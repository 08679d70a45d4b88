"""Loading a sparse autoencoder, and the places in a model that one can read."""
