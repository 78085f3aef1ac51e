"""mer magnify."""

import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import trees

from mer_core import magnify, magnify_video
from mer_core.data.footage import open_footage

WAVELENGTH, HERTZ, FPS = 16, 4, 30  # pixels, and the sway's frequency


def swaying(count, amplitude=0.1, size=(96, 128)):
    """Red and blue stripes whose places sway by a tenth of a pixel. Noise keeps rounding from hiding that."""
    t, _, x = np.ogrid[:count, : size[0], : size[1]]
    wave = np.sin(2 * np.pi * (x - amplitude * np.sin(2 * np.pi * HERTZ * t / FPS)) / WAVELENGTH)
    noise = trees.rng_for("noise").uniform(-0.5, 0.5, (count, *size, 3))
    return np.rint(128 + wave[..., None] * [70, 40, -20] + noise).astype(np.uint8)


def shifts(frames, channel=0):
    """Return the stripes' place in each frame, in pixels."""
    profiles = np.asarray(frames)[:, 24:-24, 32:96, channel].mean(axis=1)
    return (
        np.angle(1j * profiles @ np.exp(-2j * np.pi * np.arange(64) / WAVELENGTH)) * -WAVELENGTH / 2 / np.pi
    )


def pyramid_gain():
    """The share of such stripes that lies between the finest level and the residual, in closed form."""
    responses = np.cumprod([np.cos(np.pi * 2**level / WAVELENGTH) ** 8 for level in range(4)])
    return responses[0] - responses[3]


def test_a_sub_pixel_sway_grows_by_the_expected_factor_without_seams(mer, tmp_path):
    frames = swaying(200)  # over four windows
    trees.write_frames(tmp_path / "take", frames[..., ::-1])
    mer("magnify", tmp_path / "take", "--fps", FPS, "--alpha", 10, "--out", tmp_path / "out.mp4")
    written = open_footage(tmp_path / "out.mp4")
    assert (len(written), written.fps) == (200, FPS)
    expected = (1 + 9 * pyramid_gain()) * 0.1 * np.sin(2 * np.pi * HERTZ * np.arange(200) / FPS)
    for magnified in (list(written.read(colour=True)), magnify(frames, FPS, 10)):
        found = shifts(magnified)[10:-10]
        assert np.polyfit(expected[10:-10], found, 1)[0] == pytest.approx(1, abs=0.05)
        np.testing.assert_allclose(found, expected[10:-10], atol=0.1)


def test_a_sway_outside_the_band_stays_as_it_is(tmp_path):
    trees.write_frames(tmp_path / "take", swaying(90)[..., ::-1])
    magnify_video(tmp_path / "take", tmp_path / "out.mp4", 10, band=(8, 15), fps=FPS)
    assert abs(shifts(list(open_footage(tmp_path / "out.mp4").read(colour=True)))[10:-10]).max() < 0.16


def test_the_sources_timing_is_kept_at_a_variable_rate(tmp_path):
    stamps = np.cumsum([0, *[20] * 20, *[50] * 19])
    with av.open(str(tmp_path / "in.mkv"), "w") as container:
        stream = container.add_stream("ffv1", width=127, height=95)  # odd sides, which H.264 cannot have
        stream.codec_context.time_base = Fraction(1, 1000)
        for picture, stamp in zip(swaying(40, size=(95, 127)), stamps, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = int(stamp)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    magnify_video(tmp_path / "in.mkv", tmp_path / "out.mp4", 5, beside=True)
    written = open_footage(tmp_path / "out.mp4")
    np.testing.assert_allclose(written.times, stamps / 1000, atol=1e-3)
    assert next(written.read()).shape == (96, 256)


def test_the_face_alone_is_held_still_while_the_camera_moves(tmp_path):
    frames = [np.roll(frame, at // 2, axis=1) for at, frame in enumerate(trees.uncropped("a", "", 30))]
    magnify_video(trees.write_video(tmp_path / "in.avi", frames), tmp_path / "out.mp4", 1, face=True)
    first, *_, last = (frame.astype(int) for frame in open_footage(tmp_path / "out.mp4").read())
    assert first.shape == (480, 400) and abs(first - last).mean() < 4


@pytest.mark.slow
def test_memory_does_not_grow_with_length(tmp_path):
    def peak(count):
        video = trees.write_video(tmp_path / "in.avi", list(swaying(30)) * (count // 30))
        tracemalloc.start()
        magnify_video(video, tmp_path / "out.mp4", 5)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(1500) < 1.1 * peak(300)


@pytest.mark.parametrize(
    ("options", "message"),
    [("--band 20,30", "hold no frequency"), ("--band 5", "two numbers"), ("--face", "no face was found")],
)
def test_a_mistake_writes_nothing(mer, tmp_path, options, message):
    video = trees.write_video(tmp_path / "in.avi", swaying(20))
    assert (
        message
        in mer(
            "magnify", video, "--alpha", 5, "--out", tmp_path / "out.mp4", *options.split(), status=2
        ).stderr
    )
    assert list(tmp_path.iterdir()) == [video]
