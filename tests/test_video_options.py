"""An argument of a video function takes effect, or is refused by name."""

import math
from pathlib import Path

import numpy as np
import pytest
import trees

from mer_core import UserError, magnify_video, spot
from mer_core.lab.video.clips import open_clip


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    return trees.write_frames(tmp_path_factory.mktemp("take"), trees.blotches("take", 1).repeat(20, axis=0))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_what_is_no_number_is_refused_by_name(take, tmp_path, bad):
    def magnified(video, alpha=5, **options):
        magnify_video(video, tmp_path / "out.mp4", alpha, **options)

    box = (0, 0, bad, 9)
    arguments = {
        magnified: {"fps": bad, "alpha": bad, "band": (1, bad)},
        spot: {"fps": bad, "threshold": bad, "box": box},
        open_clip: {"fps": bad, "onset": bad, "offset": bad, "box": box},
    }
    for function, options in arguments.items():
        for name, value in options.items():
            with pytest.raises(UserError, match=f"^{name}.*finite"):
                function(take, **{"fps": 30, name: value})


@pytest.mark.parametrize("convert", [np.array, lambda numbers: tuple(np.array(numbers))])
def test_numpys_numbers_mean_what_pythons_do(take, convert):
    box = convert([2, 3, 20, 30])
    clip = open_clip(take, np.float32(25), box=box, onset=np.int64(3), offset=9.0, units=convert([4, 7]))
    assert (clip.fps, clip.box, clip.units) == (25, (2, 3, 20, 30), (4, 7))
    assert list(clip.footage.numbers) == [3, 4, 5, 6, 7, 8, 9]
    assert spot(take, fps=np.int64(25), box=box).crop["box"] == (2, 3, 20, 30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": 21}, "offset 21 is not among its frames"),
        ({"onset": 0}, "onset 0 is not among its frames"),
        ({"fps": 0}, "^fps"),
        ({"box": "nan"}, "^box"),
        ({"box": "1,2,3"}, "not four numbers"),
    ],
)
def test_a_value_that_fits_nothing_is_refused(take, options, message):
    with pytest.raises(UserError, match=message):
        open_clip(take, **{"fps": 30, "cropped": "box" not in options, **options})


def test_units_are_refused_by_a_model_that_reads_none(mer, take):
    model = Path(__file__).parent / "samples/models/lbp-top.mer"
    assert "--units has no effect" in mer("predict", model, take, "--units", "4", status=2).stderr
