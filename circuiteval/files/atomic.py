from circuiteval.files.writing import Unwritable, as_bytes, write_atomically, writing_in  # noqa: F401
