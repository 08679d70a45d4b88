"""The settings of `features`."""

from pydantic import Field

from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.facts.chat import ChatArguments
from circuiteval.protocols.follow_ups.cases import CaseSettings

MOST_TOP = 200
MOST_RANDOM_SETS = 200


class Settings(CaseSettings):
    sae: str | None = Field(min_length=1)
    sae_id: str | None = Field(min_length=1)
    copy_of: str | None = Field(min_length=1)
    centred: bool | None
    prompt: str | None
    answer: str | None
    anchor: str | None
    question: str | None
    reply: str | None
    hedges: str | None
    chat_args: ChatArguments
    max_tokens: int = Field(ge=1, le=HIGHEST_CAP)
    top: int = Field(ge=1, le=MOST_TOP)
    random_sets: int = Field(ge=1, le=MOST_RANDOM_SETS)
    corpus: str | None
