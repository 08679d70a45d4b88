"""The settings of `features`."""

from pydantic import Field

from circuiteval.core.schema import UserPath, UserText
from circuiteval.protocols.evals.replies import ReplySettings
from circuiteval.protocols.follow_ups.cases import CaseSettings

MOST_TOP = 200
MOST_RANDOM_SETS = 200


class Settings(ReplySettings, CaseSettings):
    sae: UserPath | None = Field(min_length=1)
    sae_id: str | None = Field(min_length=1)
    copy_of: str | None = Field(min_length=1)
    centred: bool | None
    prompt: UserText | None
    answer: UserText | None
    anchor: UserText | None
    question: UserText | None
    reply: UserText | None
    top: int = Field(ge=1, le=MOST_TOP)
    random_sets: int = Field(ge=1, le=MOST_RANDOM_SETS)
    corpus: UserPath | None
