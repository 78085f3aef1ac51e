"""Video files and frames, as cameras and editors write them."""

import shutil
import subprocess
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import trees

from mer_core import UserError
from mer_core.lab.data.footage import Footage, open_footage
from mer_core.lab.video.clips import timing_of

H264 = "-pix_fmt yuv420p -g 30"


@pytest.fixture(scope="module")
def ffmpeg(tmp_path_factory):
    """Run ffmpeg beside whole.mp4, whose 90 frames at 30 fps show their own position as a grey level."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    folder = tmp_path_factory.mktemp("videos")
    texture = trees.rng_for("texture").integers(0, 2, (1, 12, 16)).repeat(4, 1).repeat(4, 2) * 20
    trees.write_frames(
        folder, (20 + 2 * np.arange(90)[:, None, None] + texture - texture.mean()).astype(np.uint8)
    )

    def run(line):
        subprocess.run(["ffmpeg", "-v", "error", "-y", *line.split()], cwd=folder, check=True)
        return folder / line.split()[-1]

    run(f"-r 30 -i %d.png -crf 5 {H264} whole.mp4")
    return run


def positions_shown(footage):
    return [(frame.mean() - 19.5) / 2 for frame in footage.read()]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-i whole.mp4 -c copy -movflags frag_keyframe+empty_moov fragments.mp4", range(90)),
        ("-i whole.mp4 -c copy -movflags frag_keyframe first-fragment-listed.mp4", range(90)),
        ("-ss 1.5 -i whole.mp4 -c copy edit-list.mp4", range(45, 90)),
        ("-i whole.mp4 -f lavfi -t 6 -i anullsrc -c:v copy -c:a mp2 long-sound.mkv", range(90)),
        ("-i whole.mp4 -f lavfi -t 6 -i anullsrc -c:v copy long-sound.mp4", range(90)),
        ("-i whole.mp4 -vf setfield=tff -flags +ilme+ildct -crf 5 interlaced.mp4", range(90)),
        ("-i whole.mp4 -flags +ilme+ildct -c:v mpeg2video -q:v 1 -bf 2 interlaced.mpg", range(90)),
        ("-i whole.mp4 -c copy camcorder.ts", range(90)),
        ("-i whole.mp4 -c:v mpeg4 -q:v 1 -bf 2 reordered.avi", range(90)),
        ("-i whole.mp4 -pix_fmt yuv420p10le -crf 5 ten-bits.mkv", range(90)),
        ("-i whole.mp4 -c:v libvpx-vp9 -crf 5 -b:v 0 web.webm", range(90)),
    ],
    ids=lambda each: each.split()[-1] if isinstance(each, str) else "",
)
def test_a_sound_video_gives_the_frames_that_a_player_shows(ffmpeg, line, expected):
    footage = open_footage(ffmpeg(line))
    assert (len(footage), footage.fps) == (len(expected), pytest.approx(30, abs=0.02))
    errors = np.subtract(positions_shown(footage), expected)
    assert (
        abs(errors.mean()) < 1.5 and abs(errors - errors.mean()).max() < 0.9
    )  # a conversion may shift the grey


def test_times_come_from_timestamps_at_a_variable_rate(ffmpeg):
    footage = open_footage(
        ffmpeg(r"-i whole.mp4 -vf select=gte(n\,60)+not(mod(n\,3)) -vsync vfr -crf 5 variable.mp4")
    )
    np.testing.assert_allclose(30 * footage.times, [*range(0, 60, 3), *range(60, 90)], atol=0.01)
    assert (footage.between(1, 20).fps, footage.between(21, 50).fps) == (10, 30)


@pytest.mark.parametrize("line", ["-c copy -movflags faststart cut.mp4", "-c copy cut.mkv", "-q:v 1 cut.avi"])
def test_a_video_that_is_cut_short_is_named(ffmpeg, line):
    file = ffmpeg(f"-i whole.mp4 {line}")
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=f"{file.name} (breaks off|is damaged)"):
        list(open_footage(file).read())


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_deep_frames_keep_their_grey_levels(tmp_path, bits, suffix):
    frames = trees.blotches("deep", 3)
    frames[0] //= 8  # a dark frame must not get a scale of its own
    trees.write_frames(tmp_path, frames.astype(np.uint16) << (bits - 8), name=f"{{}}.{suffix}")
    np.testing.assert_array_equal(list(open_footage(tmp_path).read()), frames)


@pytest.mark.parametrize("layout", ["gray16le", "rgb48le"])
def test_a_16_bit_video_that_holds_12_bits_keeps_its_levels(tmp_path, layout):
    frames = trees.blotches("deep", 3)
    with av.open(tmp_path / "deep.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30, width=32, height=40, pix_fmt=layout)
        for frame in frames.astype(np.uint16) << 4:
            pixels = frame if layout == "gray16le" else np.dstack([frame] * 3)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, layout)))
        container.mux(stream.encode())
    np.testing.assert_array_equal(list(open_footage(tmp_path / "deep.mkv").read()), frames)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_every_turn_and_mirror_is_shown_as_the_file_asks(tmp_path, degrees, mirrored):
    """FFmpeg defines the note as a turn against the clock, and then a mirror."""
    (stored,) = trees.blotches("turned", 1)
    with av.open(tmp_path / "phone.mov", "w") as container:
        stream = container.add_stream("png", 30, width=32, height=40, pix_fmt="gray")
        stream.set_display_rotation(degrees, hflip=mirrored)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(stored, "gray")))
        container.mux(stream.encode())
    turned = np.rot90(stored, degrees // 90)
    shown = next(open_footage(tmp_path / "phone.mov").read())
    np.testing.assert_array_equal(shown, np.fliplr(turned) if mirrored else turned)


def test_a_picture_that_starts_after_the_sound_keeps_the_players_clock(ffmpeg):
    late = ffmpeg("-itsoffset 0.7 -i whole.mp4 -f lavfi -t 4 -i anullsrc -c:v copy -c:a flac late.mkv")
    footage = open_footage(late)
    np.testing.assert_allclose(footage.times, 0.7 + np.arange(90) / 30, atol=0.002)
    assert footage.fps == 30


def test_files_joined_end_to_end_are_refused_with_a_remedy_that_works(ffmpeg):
    part = ffmpeg("-i whole.mp4 -c copy part.ts")
    (joined := part.with_name("joined.ts")).write_bytes(2 * part.read_bytes())
    with pytest.raises(UserError, match="starts again"):
        open_footage(joined)
    mended = open_footage(ffmpeg("-i joined.ts -c copy mended.mp4"))
    assert (len(mended), mended.fps) == (180, pytest.approx(30, abs=0.5))


@pytest.mark.parametrize(
    ("milliseconds", "fps", "steps", "missing", "pauses"),
    [
        ([0, 40, 80, 120, 160], 25, [1, 1, 1, 1, 1], 0, 0),
        ([0, 40, 160, 200, 240], 25, [1, 3, 1, 1, 1], 2, 0),
        ([0, 40, 80, 4080, 4120], 25, [1, 1, 1, 1, 1], 99, 1),
        ([0, 1, 3, 4, 5], 800, [1, 1, 1, 1, 1], 0, 0),
    ],
    ids=["even", "dropped frames", "a pause", "a coarse clock"],
)
def test_gaps_do_not_change_a_videos_rate(milliseconds, fps, steps, missing, pauses):
    timing = timing_of(
        Footage(path=Path("take.mkv"), numbers=range(1, 6), times=np.divide(milliseconds, 1000)), None
    )
    assert (timing.fps, timing.steps.tolist()) == (fps, steps)
    assert (timing.missing, timing.follows_pause.sum()) == (missing, pauses)


def test_a_jpeg_that_is_damaged_in_the_middle_is_named(tmp_path):
    frames = [cv2.GaussianBlur(frame, (0, 0), 1) for frame in trees.blotches("jpeg", 3, (96, 96))]
    content = (file := trees.write_frames(tmp_path, frames, name="{}.jpg") / "2.jpg").read_bytes()
    file.write_bytes(content[:1500] + content[2100:])
    with pytest.raises(UserError, match=r"unreadable frames: 2\.jpg"):
        list(open_footage(tmp_path).read())


def test_tags_in_another_encoding_do_no_harm(ffmpeg):
    file = ffmpeg("-i whole.mp4 -metadata title=abcd -q:v 1 tagged.avi")
    file.write_bytes(file.read_bytes().replace(b"abcd", "表情".encode("gbk"), 1))
    assert len(open_footage(file)) == 90
