"""Whom a job tells what it is doing."""

from typing import Protocol

from dkmeans.engine.context import Progress


class Listener(Protocol):
    def note(self, text: str) -> None:
        """A choice or an event, in a sentence."""

    def observe(self, progress: Progress) -> None:
        """The engine's stages, and "open", "write", "report" and "publish"."""
