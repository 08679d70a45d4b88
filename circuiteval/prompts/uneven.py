"""Whether answers of several tokens, and counterfactuals of another length, are taken."""

from dataclasses import dataclass

ALIGN = "prompts.align"
MULTI_TOKEN = "prompts.multi_token"


@dataclass(frozen=True)
class Uneven:
    multi_token: bool = True
    align: bool = True

    def overridden(self, multi_token: bool | None, align: bool | None) -> "Uneven":
        """Return it with the settings that aren't None."""
        return Uneven(self.multi_token if multi_token is None else multi_token, self.align if align is None else align)


TAKEN = Uneven()
