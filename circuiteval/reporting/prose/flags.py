"""A run's flags, grouped as every view shows them: those that were followed up first, and then the others."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from circuiteval.results import Flag, Result, SuggestedRun


class RaisedFlag(NamedTuple):
    protocol: str
    flag: Flag

    @property
    def case(self) -> tuple[str, int | None]:
        """The `Picture.case` of this flag's pictures."""
        return self.protocol, self.flag.case


@dataclass
class FollowedFlag:
    """A scan's flag, and what the follow-ups found about it."""

    origin: RaisedFlag | None  # None where a follow-up ran on the user's own case
    findings: list[RaisedFlag] = field(default_factory=list)

    @property
    def steps(self) -> list[SuggestedRun]:
        """The next steps that this run didn't take."""
        taken = {each.protocol for each in self.findings}
        raised = [*filter(None, [self.origin]), *self.findings]
        steps = [step for each in raised for step in runnable_steps(each.flag) if step.protocol not in taken]
        return list({step.command: step for step in steps}.values())


class GroupedFlags(NamedTuple):
    followed: list[FollowedFlag]
    others: dict[str, list[list[Flag]]]  # by protocol, a list for each kind of flag

    @property
    def cases(self) -> set[tuple[str, int | None]]:
        return {each.case for followed in self.followed for each in followed.findings}


def group_flags(result: Result) -> GroupedFlags:
    """Put each follow-up's flag, which is one with a `case`, under the scan's flag that has the same `story`."""
    names = dict.fromkeys([*result.verdicts, *result.protocols])
    raised = [RaisedFlag(name, flag) for name in names for flag in result.protocols[name].flagged]
    of_scans = [each for each in raised if each.flag.case is None]
    by_story: dict[str | None, FollowedFlag] = {}
    for each in of_scans:
        if each.flag.story is not None:
            by_story.setdefault(each.flag.story, FollowedFlag(each))
    without_origin = []
    for each in raised:
        if each.flag.case is not None and each.flag.story in by_story:
            by_story[each.flag.story].findings.append(each)
        elif each.flag.case is not None:
            without_origin.append(FollowedFlag(None, [each]))
    followed = [each for each in by_story.values() if each.findings]

    # Two scans of the same facts find the same wrong answers, which are listed once.
    seen = {_content(each.origin.flag) for each in followed if each.origin}
    others: dict[str, dict[str | None, list[Flag]]] = defaultdict(dict)
    for name, flag in of_scans:
        if _content(flag) not in seen:
            seen.add(_content(flag))
            others[name].setdefault(flag.kind, []).append(flag)
    return GroupedFlags([*followed, *without_origin], {name: list(kinds.values()) for name, kinds in others.items()})


def runnable_steps(flag: Flag) -> list[SuggestedRun]:
    """Return the flag's steps that have a command. None has one where the caller loaded the model."""
    return [step for step in flag.steps if step.command]


def _content(flag: Flag) -> tuple[str | None, ...]:
    return flag.kind, flag.text, flag.command
