"""Score spotting on real footage of calm faces, into which the measured flow of real clips is warped.

    python benchmarks/spotting.py FLOW.npz SEED VIDEO...

Each video is played forwards and backwards for a minute. A minute with movements gets ten brief ones, whose
peak is 1% of the pupil distance, and two slow ones of 3%. Every minute is written as H.264.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from mer_core import spot
from mer_core.face.alignment import without_head
from mer_core.face.crop import face_windows
from mer_core.lab.data.footage import open_footage
from mer_core.lab.video.truth import spotting_scores

FPS, SECONDS = 30, 60
CONDITIONS = ("tripod", "drift", "dim")


def pattern(stored: np.ndarray, window: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Lay a clip's 28 × 28 flow over the face. It is (H, W, 2) pixels, with a peak of one pupil distance."""
    field = without_head(stored[..., :2].astype(np.float32))
    field *= abs(window[1]) / 2 / np.percentile(np.hypot(*field.T), 99)
    across, down = window[1] / 28, window[2] / 28
    corner = window[0] + (across + down) / 2
    matrix = np.array([[across.real, down.real, corner.real], [across.imag, down.imag, corner.imag]])
    return cv2.GaussianBlur(cv2.warpAffine(field, matrix, shape[1::-1], flags=cv2.INTER_CUBIC), (0, 0), 3)


def schedule(rng: np.random.Generator) -> list[tuple[int, int, str]]:
    kinds = rng.permutation(["micro"] * 10 + ["macro"] * 2)
    onsets = (np.arange(12) + rng.uniform(0.25, 0.45, 12)) * SECONDS / 12
    lengths = np.where(kinds == "micro", rng.uniform(0.25, 0.5, 12), rng.uniform(1.2, 2.5, 12))
    return [
        (round(a * FPS), round((a + b) * FPS), str(kind))
        for a, b, kind in zip(onsets, lengths, kinds, strict=True)
    ]


def film(
    frames: list[np.ndarray], flows: np.ndarray, events: list, condition: str, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    window, (height, width) = face_windows(frames[:3])[0], frames[0].shape
    fields = [pattern(flows[rng.integers(len(flows))], window, frames[0].shape) for _ in events]
    still = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    # A camera in a steady hand: slow sway and a faster tremor, in pupil distances and radians.
    hertz, phases = rng.uniform([0.05, 0.3, 1], [0.3, 1, 3], (4, 3)), rng.uniform(0, 2 * np.pi, (4, 3))
    sizes = np.outer([1, 1, 0.25, 0.15], [0.08, 0.025, 0.006]) * (condition == "drift")
    start, loop = rng.integers(2 * len(frames)), [*frames, *frames[-2:0:-1]]
    noise = rng.normal(0, 2.5, (height + 64, width)).astype(np.float32)
    for number in range(1, FPS * SECONDS + 1):
        places = still
        for (onset, offset, kind), field in zip(events, fields, strict=True):
            if onset < number < offset:
                level = np.sin(np.pi * (number - onset) / (offset - onset)) ** 2
                places = still - np.float32(level * (0.01 if kind == "micro" else 0.03)) * field
        right, down, turn, zoom = (sizes * np.sin(2 * np.pi * hertz * number / FPS + phases)).sum(axis=1)
        camera = cv2.getRotationMatrix2D((width / 2, height / 2), np.degrees(turn), 1 + zoom)
        camera[:, 2] += abs(window[1]) / 2 * np.array([right, down])
        frame = loop[(start + number) % len(loop)]
        frame = cv2.remap(
            frame, cv2.transform(places, camera), None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT
        )
        if condition == "dim":
            frame = cv2.convertScaleAbs(0.35 * frame + 8 + np.roll(noise, rng.integers(noise.size))[:height])
        yield frame


def write(frames: Iterator[np.ndarray], file: Path) -> None:
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "20", "preset": "veryfast"})
        for number, frame in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = frame.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def make(video: Path, flows: np.ndarray, condition: str, moving: bool, seed: int, file: Path) -> list:
    """Write one minute, and return its true events."""
    rng = np.random.default_rng([seed, CONDITIONS.index(condition), moving])
    events = schedule(rng) if moving else []
    write(film(list(open_footage(video).read()), flows, events, condition, rng), file)
    return events


def main(flow_file: str, seed: str, *videos: str) -> None:
    flows = np.load(flow_file)["x"]
    for condition in CONDITIONS:
        runs = {True: [], False: []}
        for video, moving in ((video, moving) for video in videos for moving in (True, True, False)):
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "minute.mp4")
                true = make(Path(video), flows, condition, moving, int(seed) + 100 * len(runs[moving]), file)
                runs[moving].append(
                    (true, [(each.onset, each.offset, each.kind) for each in spot(file).events])
                )
        for kind in ("micro", "macro"):
            pairs = [[[each for each in side if each[2] == kind] for side in run] for run in runs[True]]
            print(condition, kind, spotting_scores(pairs))
        print(
            condition,
            f"false alarms in {len(runs[False])} calm minutes:",
            [found for _, found in runs[False]],
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
