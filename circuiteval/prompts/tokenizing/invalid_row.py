"""Prompts that can't be used under a tokenizer, and one short message for many of them."""

from collections.abc import Iterable

from circuiteval.core import InputError, row_list


class InvalidRow(InputError):
    """A prompt that can't be used. `hint` names a setting that would keep it, and is shown if it is dropped."""

    def __init__(self, row: int, fault: str, detail: str, fix: str, hint: str = "") -> None:
        super().__init__(row, fault, detail, fix)
        self.row = row
        self.fault = fault
        self.detail = detail
        self.fix = fix
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.fault} in prompt row {self.row}: {self.detail}. {self.fix}"


def summary(invalid: Iterable[InvalidRow], with_fixes: bool) -> str:
    """Write a sentence for each kind of fault, with its rows and its first example."""
    by_fault: dict[str, list[InvalidRow]] = {}
    for error in sorted(invalid, key=lambda error: error.row):
        by_fault.setdefault(error.fault, []).append(error)
    sentences = []
    for fault, errors in by_fault.items():
        first = errors[0]
        example = first.detail if len(errors) == 1 else f"in row {first.row}, {first.detail}"
        sentences.append(f"{fault} in prompt {row_list([error.row for error in errors])}: {example}.")
        sentences.append(first.fix if with_fixes else first.hint)
    return " ".join(filter(None, sentences))
