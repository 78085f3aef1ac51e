"""Score spotting on many faces: real blinks, warped-in movements, and a darker second face.

    python benchmarks/spotting.py tuning|unseen FLOW PEDFE [PORTRAIT.jpg ...]

Every other person is in the half `tuning`, and the rest are `unseen`.

A take of PEDFE is made from a clip with a plain blink: one before and after which the face is calm. The seven
frames before it are stretched over four seconds, then comes the blink at its own speed, and then the seven
frames after it are stretched likewise. A portrait is held for eight seconds. Each half of a take gets one
brief movement, which is the flow of a real micro-expression. Every frame gets sensor noise, every other take
sways, and all are saved as H.264.
"""

import math
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.ndimage import find_objects, label, median_filter

from mer_core import Clip, UserError, align, open_dataset, spot
from mer_core.face.alignment import without_head
from mer_core.face.crop import cut_out, face_windows
from mer_core.lab.video.truth import spotting_scores

FPS, CALM_SECONDS, TAKES_EACH = 30, 4, 5
CALM_FRAMES = 7  # on either side of a blink
SIZES = (0.01, 0.03)  # of a movement's peak, in pupil distances
GAINS = (1, 0.5, 0.25, 0.12)  # on the second face's brightness


@dataclass(frozen=True)
class Blink:
    clip: Clip
    start: int  # positions in the clip
    stop: int
    restlessness: float  # in grey levels, of the face around it


def plain_blinks(clip: Clip) -> list[Blink]:
    """A blink is labelled by a model: for 0.07 to 0.4 s, both irises turn nearly as bright as the skin."""
    frames = np.float32(align(clip.frames(112)))
    usual, covered = cv2.GaussianBlur(np.median(frames, axis=0), (0, 0), 1.5), []
    for left in (21, 77):
        eye = usual[31:44, left : left + 15]
        y, x = np.add(np.unravel_index(eye.argmin(), eye.shape), (31, left))
        iris = frames[:, y - 1 : y + 3, x - 2 : x + 3].mean(axis=(1, 2))
        open_iris, skin = median_filter(iris, 21, mode="nearest"), usual[y + 12, x]
        covered.append((iris - open_iris) / np.maximum(skin - open_iris, 20))
    both, blinks = np.minimum(*covered), []
    for (closed,) in find_objects(label(both > 0.1)[0]):
        start, stop = closed.start - 2, closed.stop + 2
        if both[closed].max() < 0.3 or not 2 <= closed.stop - closed.start <= 0.4 * clip.fps:
            continue
        if start >= CALM_FRAMES and stop + CALM_FRAMES <= len(frames):
            around = np.concatenate([frames[start - CALM_FRAMES : start], frames[stop : stop + CALM_FRAMES]])
            changes = [cv2.blur(abs(frame - around.mean(axis=0)), (9, 9)) for frame in around]
            blinks.append(Blink(clip, start, stop, float(np.max(np.array(changes)[:, 8:-8, 12:-12]))))
    return blinks


def pattern(stored: np.ndarray, window: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Lay a clip's 28 × 28 flow over the face. It is (H, W, 2) pixels, with a peak of one pupil distance."""
    field = without_head(stored[..., :2].astype(np.float32))
    field *= abs(window[1]) / 2 / np.percentile(np.hypot(*field.T), 99)
    across, down = window[1] / 28, window[2] / 28
    corner = window[0] + (across + down) / 2
    matrix = np.array([[across.real, down.real, corner.real], [across.imag, down.imag, corner.imag]])
    return cv2.GaussianBlur(cv2.warpAffine(field, matrix, shape[1::-1], flags=cv2.INTER_CUBIC), (0, 0), 3)


@dataclass(frozen=True)
class Scene:
    frames: list[np.ndarray]
    positions: list[float]  # of each frame of a take; between two frames it is their blend
    window: np.ndarray  # around the face
    blink: tuple[int, int] | None = None  # frame numbers in the take


def around_blink(blink: Blink) -> Scene:
    calm = CALM_SECONDS * FPS
    before = np.linspace(blink.start - CALM_FRAMES, blink.start - 1, calm)
    after = np.linspace(blink.stop, blink.stop + CALM_FRAMES - 1, calm)
    positions = [*before, *range(blink.start, blink.stop), *after]
    frames, window = list(blink.clip.footage.read()), blink.clip.windows[blink.start]
    return Scene(frames, positions, window, (calm + 1, len(positions) - calm))


def of_portrait(file: str) -> Scene:
    portrait = cv2.imread(file, cv2.IMREAD_GRAYSCALE)
    return Scene([portrait], [0] * (2 * CALM_SECONDS * FPS), face_windows([portrait])[0])


def film(scene: Scene, flows: np.ndarray, size: float, seed: int, file: Path) -> list[tuple[int, int]]:
    """Write a take, and return its movements as frame numbers. With an odd seed it sways."""
    rng, window = np.random.default_rng(seed), scene.window
    onsets = (rng.uniform(1, 2.5, 2) * FPS + [0, len(scene.positions) - CALM_SECONDS * FPS]).astype(int)
    movements = [(onset, onset + round(rng.uniform(0.25, 0.5) * FPS)) for onset in onsets.tolist()]
    fields = [pattern(flows[rng.integers(len(flows))], window, scene.frames[0].shape) for _ in movements]
    centre, span = window[0] + (window[1] + window[2]) / 2, abs(window[1]) / 2
    # Slow sway and a faster tremor, in pupil distances and radians.
    hertz, phases = rng.uniform([0.05, 0.3, 1], [0.3, 1, 3], (4, 3)), rng.uniform(0, 2 * np.pi, (4, 3))
    sways = np.outer([1, 1, 0.25, 0.15], [0.08, 0.025, 0.006]) * (seed % 2)
    side = 2 * round(2.2 * span)
    grid = np.float32(np.dstack(np.meshgrid(np.arange(side), np.arange(side))) - side / 2)
    noise = rng.normal(0, 1.5, (side, side)).astype(np.float32)

    def frames() -> Iterator[np.ndarray]:
        for number, position in enumerate(scene.positions, 1):
            right, down, turn, zoom = (sways * np.sin(2 * np.pi * hertz * number / FPS + phases)).sum(axis=1)
            camera = cv2.getRotationMatrix2D((0, 0), np.degrees(turn), 1 + zoom)
            camera[:, 2] += [centre.real + span * right, centre.imag + span * down]
            places = cv2.transform(grid, camera)
            for (onset, offset), field in zip(movements, fields, strict=True):
                if onset < number < offset:
                    level = size * np.sin(np.pi * (number - onset) / (offset - onset)) ** 2
                    places -= np.float32(level) * cv2.remap(field, places, None, cv2.INTER_LINEAR)
            earlier, later = scene.frames[math.floor(position)], scene.frames[math.ceil(position)]
            frame = cv2.addWeighted(earlier, 1 - position % 1, later, position % 1, 0, dtype=cv2.CV_32F)
            frame = cv2.remap(frame, places, None, cv2.INTER_CUBIC) + np.roll(noise, rng.integers(noise.size))
            yield frame.round().clip(0, 255).astype(np.uint8)

    write(frames(), file)
    return movements


def write(frames: Iterator[np.ndarray], file: Path) -> None:
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "20", "preset": "veryfast"})
        for number, frame in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = frame.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def calmest_blinks(clips: list[Clip]) -> dict[str, list[Blink]]:
    by_person = defaultdict(list)
    with ThreadPoolExecutor() as pool:
        for blinks in pool.map(plain_blinks, clips):
            for blink in blinks:
                by_person[blink.clip.subject] += [blink] if blink.restlessness < 12 else []
    return {
        person: sorted(blinks, key=lambda blink: blink.restlessness)[:TAKES_EACH]
        for person, blinks in by_person.items()
        if blinks
    }


def score_takes(scenes: list[Scene], flows: np.ndarray, size: float, folder: Path) -> str:
    def one(seed: int) -> tuple[list, list]:
        movements = film(scenes[seed], flows, size, seed, file := folder / f"{seed}.mp4")
        try:
            return movements, [(event.onset, event.offset) for event in spot(file).events]
        except UserError:  # no face was found, so both movements are missed
            return movements, []

    with ThreadPoolExecutor(2) as pool:
        pairs = list(pool.map(one, range(len(scenes))))
    blinks = [
        any(onset <= scene.blink[1] and scene.blink[0] <= offset for onset, offset in events)
        for scene, (_, events) in zip(scenes, pairs, strict=True)
        if scene.blink
    ]
    return f"{sum(blinks)} of {len(blinks)} blinks reported; {spotting_scores(pairs)}"


def notices_both(first: Scene, second: Scene, gain: float, file: Path) -> bool:
    def face(scene: Scene) -> np.ndarray:
        corner, across, down = scene.window
        wider = np.array([corner - (across + down) / 2, 2 * across, 2 * down])
        return cut_out(scene.frames[int(scene.positions[0])], wider, (280, 340))

    pair = np.hstack([face(first), gain * face(second)])
    noise = np.random.default_rng(0).normal(0, 1.5, (6, *pair.shape))
    write((np.uint8((pair + each).round().clip(0, 255)) for each in noise), file)
    try:
        return any("2 faces" in hint for hint in spot(file).hints)
    except UserError:
        return False


def report(name: str, by_person: list[list[Scene]], flows: np.ndarray, folder: Path) -> None:
    print(f"{name}, {len(by_person)} people")
    for size in SIZES:
        scenes = [scene for own in by_person for scene in own]
        print(f"  movements of {size:.0%}: {score_takes(scenes, flows, size, folder)}", flush=True)
    pairs = [(by_person[at - 1][0], own[0]) for at, own in enumerate(by_person)]
    for gain in GAINS:
        noticed = sum(notices_both(*pair, gain, folder / "pair.mp4") for pair in pairs)
        print(f"  a second face at {gain:.0%} of its brightness: noticed in {noticed} of {len(pairs)}")


def main(half: str, flow: str, pedfe: str, *portraits: str) -> None:
    dataset, flows = open_dataset(pedfe), np.stack([clip.precomputed for clip in open_dataset(flow)])
    every_other = slice(["tuning", "unseen"].index(half), None, 2)
    people = set(dataset.subjects[every_other])
    blinks = calmest_blinks([clip for clip in dataset if clip.person in people])
    with tempfile.TemporaryDirectory() as folder:
        report("PEDFE", [list(map(around_blink, own)) for own in blinks.values()], flows, Path(folder))
        if portraits:
            scenes = [[of_portrait(file)] for file in sorted(portraits)[every_other]]
            report("Portraits", scenes, flows, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
