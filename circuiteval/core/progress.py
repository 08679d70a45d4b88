"""How long work tells a display where it stands."""


class Progress:
    """Shows nothing. The terminal's progress bar overrides it."""

    def stage(self, label: str) -> None:
        """A new piece of work begins."""

    def expect(self, units: int) -> None:
        """The current stage has this many more units to do."""

    def advance(self, units: int) -> None:
        """This many units are done."""

    def announce(self, message: str) -> None:
        """Something that the user should know now."""
