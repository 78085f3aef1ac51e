"""Pictures of one clip, in 0..1, for `Study.portray`."""

from collections.abc import Callable, Sequence

import numpy as np

from mer_core.data.clips import Clip
from mer_core.methods.dual_branch import DualBranch
from mer_core.motion.magnification import magnify

Picture = Callable[[Clip], np.ndarray]

_SIZE = 112


def key_frames(clip: Clip) -> np.ndarray:
    """The onset, apex and offset, in colour."""
    return clip.frames(_SIZE, colour=True)[[0, clip.apex_position(), -1]] / 255


def magnified_frames(
    method: DualBranch, alphas: Sequence[float], shares: Sequence[float] = (0, 0.5, 1)
) -> Picture:
    """For each α in turn, the frames at these shares of the way from onset to apex."""

    def picture(clip: Clip) -> np.ndarray:
        positions = np.rint(np.multiply(shares, clip.apex_position())).astype(int)
        clips = magnify(clip.frames(_SIZE), clip.fps, alphas, method.band, method.gains)
        return np.concatenate([frames[positions] for frames in clips]) / 255

    return picture
