"""Whether answers of several tokens, and counterfactuals of another length, are taken."""

from dataclasses import dataclass

ALIGN, MULTI_TOKEN = "prompts.align", "prompts.multi_token"


@dataclass(frozen=True)
class Uneven:
    """None is a setting that the user left alone. It counts as off until `by_default` settles it."""

    multi_token: bool | None = None
    align: bool | None = None

    def by_default(self, taken: bool) -> "Uneven":
        return Uneven(*(taken if asked is None else asked for asked in (self.multi_token, self.align)))


UNSET = Uneven()
