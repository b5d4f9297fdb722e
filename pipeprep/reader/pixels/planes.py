"""What a store's channels stand for, which decides whether they can be mixed or joined."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeprep.model.wording import listed
from pipeprep.store.formats.contract import Stored


class ChannelOptions(NamedTuple):
    """The options that made the channels from the original files."""

    channels: tuple[str, ...]
    bands: tuple[int, ...]
    window: tuple[str, ...]

    @classmethod
    def of(cls, stored: Stored) -> "ChannelOptions":
        """Only the first step picks bands. Any step may stack channels or apply a window."""
        steps = stored.contents.steps
        window = next((step.window for step in steps if step.window), ())
        return cls(steps[-1].channels, steps[0].bands, window)

    def __str__(self) -> str:
        parts = [listed(self.channels or self.bands)] if self.channels or self.bands else []
        if self.window:
            parts.append(f"--window {listed(self.window)}")
        return "; ".join(parts)


def planes_of(stores: Sequence[Stored]) -> str:
    """The planes of the first store that holds measurements. Empty if all hold colours or grey."""
    return next((str(ChannelOptions.of(one)) for one in stores if one.contents.recipe.planes), "")


def are_at_odds(options: Sequence[ChannelOptions]) -> bool:
    """Whether a value surely means one thing in one store, and something else in another."""
    channels = {one.channels for one in options if one.channels}
    windows = {one.window for one in options if one.window}
    # Another sensor may number its bands otherwise, so only another order is surely wrong.
    bands = {one.bands for one in options}
    return len(channels) > 1 or len(windows) > 1 or len(bands) > len(set(map(frozenset, bands)))
