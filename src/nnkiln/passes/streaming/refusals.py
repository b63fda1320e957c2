"""Why a layer cannot be streamed, and what would stream in its place."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping

from nnkiln.support.errors import MAX_LISTED, NnkilnError


class Reason(enum.Enum):
    """What the layer does, and the way out."""

    REDUCTION = (
        "it reduces over the whole signal",
        "what streams: a norm over channels, a batch norm, a running sum or a pool over a window",
    )
    SOFTMAX = (
        "its softmax is over the whole signal",
        "what streams: a softmax over channels, or over a window of frames",
    )
    BACKWARDS = (
        "it runs backwards through the signal",
        "what streams: a recurrent layer that only runs forwards, with a look-ahead before it",
    )
    ALL_PAIRS = (
        "it relates each frame to all others, as attention over the whole signal does",
        "what streams: attention within a frame, or over a window of frames that are unfolded",
    )
    END = (
        "it needs the end of the signal",
        "what streams: an output for each frame, and constant, reflected or edge padding",
    )
    LAST_STATE = (
        "its last state is known only at the end of the signal",
        "what streams: its output for each frame; drop the state, or pair it with --state IN=OUT",
    )
    LENGTH = (
        "it depends on the length of the whole signal",
        "what streams: fixed pads, trims and scale factors, and resizing without align_corners",
    )
    INDEXING = (
        "it picks frames in a way that does not repeat from hop to hop",
        "what streams: framing, overlap-add, and resizing by a fixed factor without align_corners",
    )
    CONTROL = (
        "it is a branch or a loop that does not take one frame after the other",
        "what streams: a recurrent layer without sequence lengths, or a selection for each frame",
    )
    OTHER_SIZE = (
        "another of its sizes varies, and a history has a fixed shape",
        "fix the other sizes with --dim",
    )
    WHOLE = (
        "each of its results needs the whole signal",
        "what streams: convolutions, pools, recurrent layers, running sums and ops on one frame",
    )


class UnstreamableError(Exception):
    """A value has no streaming form. That is an error only if an output depends on it."""

    def __init__(self, reason: Reason, origin: tuple[str, ...] = ()) -> None:
        super().__init__(reason.name)
        self.reason, self.origin = reason, origin


def expect(condition: object, reason: Reason) -> None:
    if not condition:
        raise UnstreamableError(reason)


class Refusal(NnkilnError):  # noqa: N818
    """The error for the user. It names the first layer on each path that cannot be streamed."""

    def __init__(
        self, dim: str, causes: Iterable[UnstreamableError], kinds: Mapping[str, str]
    ) -> None:
        reasons: dict[str, Reason] = {}
        for cause in causes:
            names = (f"layer '{name}' ({kinds.get(name, 'unknown')})" for name in cause.origin)
            reasons.setdefault(next(names, "the model"), cause.reason)
        # The length alone is seldom the trouble: a mean, say, also divides by it.
        telling = {place: x for place, x in reasons.items() if x is not Reason.LENGTH}
        self.is_about_length = not telling
        listed = list((telling or reasons).items())[:MAX_LISTED]
        lines = (f"{place} cannot be streamed along '{dim}': {x.value[0]}" for place, x in listed)
        super().__init__(*lines, *dict.fromkeys(reason.value[1] for _, reason in listed))
