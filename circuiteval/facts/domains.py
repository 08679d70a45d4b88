"""Choosing the facts of one domain."""

from collections.abc import Sequence

from circuiteval.core import unknown
from circuiteval.facts.datasets import Fact


def in_domain(facts: Sequence[Fact], domain: str | None) -> list[Fact]:
    """All of them where no domain is named."""
    chosen = [fact for fact in facts if domain is None or fact.domain == domain.strip().lower()]
    if not chosen and domain is not None:
        raise unknown("domain", domain, {fact.domain for fact in facts})
    return chosen
