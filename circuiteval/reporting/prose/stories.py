"""Flags in the order in which every view tells them: each followed one with what was found, and then the others."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from circuiteval.results import Flag, Result, Step


class Entry(NamedTuple):
    protocol: str
    flag: Flag

    @property
    def case(self) -> tuple[str, int | None]:
        """As its pictures name it."""
        return self.protocol, self.flag.case


@dataclass
class Story:
    opening: Entry | None  # the scan's flag; none where a follow-up ran on the user's own case
    findings: list[Entry] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        """Those that weren't taken in this run."""
        taken = {each.protocol for each in self.findings}
        entries = [*filter(None, [self.opening]), *self.findings]
        steps = [step for each in entries for step in runnable_steps(each.flag) if step.protocol not in taken]
        return list({step.command: step for step in steps}.values())


class Telling(NamedTuple):
    stories: list[Story]
    others: dict[str, list[list[Flag]]]  # those that weren't followed: for each protocol, a list of each kind

    @property
    def cases(self) -> set[tuple[str, int | None]]:
        return {each.case for story in self.stories for each in story.findings}


def telling_of(result: Result) -> Telling:
    """A follow-up's flag is one with a `case`. Older results have none, so all their flags are among the others."""
    names = dict.fromkeys([*result.verdicts, *result.protocols])
    entries = [Entry(name, flag) for name in names for flag in result.protocols[name].flagged]
    scanned = [each for each in entries if each.flag.case is None]
    by_key: dict[str | None, Story] = {}
    for each in scanned:
        if each.flag.story is not None:
            by_key.setdefault(each.flag.story, Story(each))
    alone = []
    for each in entries:
        if each.flag.case is not None and each.flag.story in by_key:
            by_key[each.flag.story].findings.append(each)
        elif each.flag.case is not None:
            alone.append(Story(None, [each]))
    followed = [story for story in by_key.values() if story.findings]

    # Two scans of the same facts find the same wrong answers.
    told = {str(story.opening.flag) for story in followed if story.opening}
    others: dict[str, dict[str | None, list[Flag]]] = defaultdict(dict)
    for name, flag in scanned:
        if str(flag) not in told:
            told.add(str(flag))
            others[name].setdefault(flag.kind, []).append(flag)
    return Telling([*followed, *alone], {name: list(kinds.values()) for name, kinds in others.items()})


def runnable_steps(flag: Flag) -> list[Step]:
    """A step has no command where the caller loaded the model."""
    return [step for step in flag.steps if step.command]
