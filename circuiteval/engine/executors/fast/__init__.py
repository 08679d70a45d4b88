"""Computes only the (layer, position) cells that differ from a cached base run and can reach the readout."""
