"""Hydra, argv and exit codes. Nothing below this package sees a DictConfig."""
