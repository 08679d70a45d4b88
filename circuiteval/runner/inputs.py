from circuiteval.runner.job import files_in, inputs_of

__all__ = ["files_in", "inputs_of"]
