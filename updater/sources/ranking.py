"""Turns the tags that are newer than the running one into an offer, with a note on those that were excluded."""

from typing import Any

from updater.sources.getter import Offer

_MAX_NOTES = 3
_MAX_KEPT = 5000


class Ranking:
    def __init__(self) -> None:
        self._candidates: list[tuple[Any, str]] = []
        self._best_excluded: dict[str, tuple[Any, str]] = {}

    @property
    def has_candidates(self) -> bool:
        return bool(self._candidates)

    def excluded_by_other_than(self, reason: str) -> bool:
        return bool(self._best_excluded.keys() - {reason})

    def add(self, tag: str, rank: Any, why_excluded: str) -> None:
        entry = rank, tag
        if why_excluded:
            self._best_excluded[why_excluded] = max(self._best_excluded.get(why_excluded, entry), entry)
        else:
            self._candidates.append(entry)
            if len(self._candidates) == 2 * _MAX_KEPT:
                self._candidates = sorted(self._candidates)[_MAX_KEPT:]

    def offer(self, hint: tuple[str, str] = ("", "")) -> Offer:
        """`hint` is one more tag to name, and what to say about it."""
        best = sorted(self._candidates, reverse=True)[:_MAX_KEPT]
        excluded = sorted(self._best_excluded.items(), key=lambda each: each[1], reverse=True)
        notes = {tag: why for why, (rank, tag) in excluded[:_MAX_NOTES] if not best or rank > best[0][0]}
        notes.update([hint])
        note = "; ".join(f"{tag} {why}" for tag, why in notes.items() if tag)
        return Offer(tuple(tag for _, tag in best), note)
