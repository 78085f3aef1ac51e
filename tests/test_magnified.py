"""mer magnify."""

import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import trees

from mer_core import UserError, magnify, magnify_video
from mer_core.lab.data.footage import open_footage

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


def write_mkv(file, frames, stamps, pixels="yuv420p", **colours):
    """`stamps` are milliseconds."""
    with av.open(file, "w") as container:
        stream = container.add_stream("ffv1", width=frames.shape[2], height=frames.shape[1], pix_fmt=pixels)
        for name, value in {"time_base": Fraction(1, 1000), **colours}.items():
            setattr(stream.codec_context, name, value)
        for picture, stamp in zip(frames, stamps, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = int(stamp)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def test_a_folder_with_gaps_keeps_its_times_and_its_frequencies(tmp_path):
    trees.write_frames(tmp_path / "take", swaying(150)[..., ::-1])
    for number in range(2, 151, 2):
        (tmp_path / f"take/{number}.png").unlink()
    out = tmp_path / "10:30/out.mp4"  # FFmpeg would take what precedes a colon for a protocol
    magnify_video(tmp_path / "take", out, 10, band=(3, 5), fps=FPS)
    written, seconds = open_footage(out), np.arange(0, 150, 2) / FPS
    np.testing.assert_allclose(written.times, seconds, atol=1e-4)
    expected = (1 + 9 * pyramid_gain()) * 0.1 * np.sin(2 * np.pi * HERTZ * seconds)
    np.testing.assert_allclose(shifts(list(written.read(colour=True)))[10:-10], expected[10:-10], atol=0.12)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_equal_timestamps_dropped_frames_and_a_pause_are_kept(tmp_path, suffix):
    stamps = np.cumsum([0, *[40] * 10, 0, 0, 120, *[40] * 10, 5000, *[40] * 10])
    magnify_video(write_mkv(tmp_path / "in.mkv", swaying(35), stamps), tmp_path / f"out.{suffix}", 5)
    np.testing.assert_allclose(open_footage(tmp_path / f"out.{suffix}").times, stamps / 1000, atol=1e-3)


@pytest.mark.parametrize("curve", [16, 18], ids=["PQ", "HLG"])
def test_hdr_is_still_marked_as_hdr(tmp_path, curve):
    colours = {"color_trc": curve, "color_primaries": 9, "colorspace": 9}  # 9 is BT.2020
    video = write_mkv(tmp_path / "in.mkv", swaying(20), range(0, 800, 40), "yuv420p10le", **colours)
    magnify_video(video, tmp_path / "out.mp4", 1)
    with av.open(tmp_path / "out.mp4") as container:
        frame = next(container.decode(video=0))
    assert (frame.color_trc, frame.color_primaries) == (curve, 9)


def test_a_16_bit_video_keeps_its_grey_levels(tmp_path):
    frames = swaying(20)[..., :1].repeat(3, axis=3)
    video = write_mkv(tmp_path / "in.mkv", frames, range(0, 800, 40), "gray16le")
    magnify_video(video, tmp_path / "out.mp4", 1)
    np.testing.assert_allclose(next(open_footage(tmp_path / "out.mp4").read()), frames[0, ..., 0], atol=6)


@pytest.mark.parametrize(
    ("size", "fps", "band", "message"),
    [((2000, 2000), 200, (1, 15), "past the limit of 4"), ((16, 16), 30, (1.05, 1.17), "no frequency")],
    ids=["memory", "the last window"],
)
def test_a_job_that_cannot_end_is_refused_after_one_frame(tmp_path, size, fps, band, message):
    trees.write_frames(tmp_path / "take", [np.zeros(size, np.uint8)])
    for number in range(2, 180):
        (tmp_path / f"take/{number}.png").touch()  # to read one would give another error
    with pytest.raises(UserError, match=message):
        magnify_video(tmp_path / "take", tmp_path / "out.mp4", 5, band, fps=fps)


def test_the_sources_timing_is_kept_at_a_variable_rate(tmp_path):
    stamps = np.cumsum([0, *[20] * 20, *[50] * 19])
    write_mkv(tmp_path / "in.mkv", swaying(40, size=(95, 127)), stamps)  # H.264 cannot have odd sides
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
