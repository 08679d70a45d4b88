"""How long work tells a display where it stands."""


class Progress:
    """Receives reports of progress and shows nothing. The terminal's progress bar overrides it."""

    def stage(self, label: str) -> None:
        """Begin a new piece of work."""

    def expect(self, units: int) -> None:
        """Add this many units to the work of the current stage."""

    def advance(self, units: int) -> None:
        """Count this many units as done."""

    def announce(self, message: str) -> None:
        """Tell the user something at once."""
