from circuiteval.files.writing import LEDGER, adopt, is_inside, own_files, replace_own, unchanged, write_own  # noqa: F401
