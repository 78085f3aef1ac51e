"""Drawing a face that belongs to nobody, and the movement of its action units.

Coordinates are in pupil distances from the point between the pupils, x to the right and y down.
"""

from dataclasses import dataclass

import cv2
import numpy as np

EXTENT = 2.0  # the portrait covers −EXTENT..EXTENT both ways
_PIXELS = 384

# Action unit: (landmark, outward, downward, reach) of each pull on the skin.
_PULLS = {
    1: [("inner brow", 0.0, -1.0, 0.17)],
    2: [("outer brow", 0.1, -1.0, 0.19)],
    4: [("inner brow", -0.8, 0.6, 0.18)],
    5: [("lid", 0.0, -0.6, 0.09)],
    6: [("cheek", 0.1, -0.8, 0.2)],
    7: [("under eye", 0.0, -0.6, 0.11)],
    9: [("nostril", 0.0, -1.0, 0.16)],
    12: [("mouth corner", 0.7, -0.9, 0.19)],
    14: [("mouth corner", 0.8, 0.0, 0.13)],
    15: [("mouth corner", 0.0, 0.8, 0.13)],
    17: [("chin", 0.0, -0.8, 0.2)],
    45: [("lid", 0.0, 1.0, 0.08)],  # a blink
}


@dataclass(frozen=True)
class Face:
    portrait: np.ndarray  # (H, W, 3) float32 BGR
    landmarks: dict[str, tuple[float, float]]  # on the right half; the left mirrors it

    def movement(self, units: tuple[int, ...], x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(2, H, W): how far the skin at each point moves, at most about 1."""
        field = np.zeros((2, *x.shape), np.float32)
        for landmark, outward, downward, reach in (pull for unit in units for pull in _PULLS[unit]):
            at_x, at_y = self.landmarks[landmark]
            for side in (-1, 1):
                weight = _glow(x - side * at_x, y - at_y, reach, reach)
                field += np.stack([side * outward * weight, downward * weight])
        return field

    def sample(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        columns, rows = (
            ((axis + EXTENT) / (2 * EXTENT) * (_PIXELS - 1)).astype(np.float32) for axis in (x, y)
        )
        return cv2.remap(self.portrait, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _glow(x: np.ndarray, y: np.ndarray, width: float, height: float) -> np.ndarray:
    return np.exp(-0.5 * ((x / width) ** 2 + (y / height) ** 2))


def _oval(x: np.ndarray, y: np.ndarray, width: float, height: float, soft: float = 0.012) -> np.ndarray:
    return np.clip(0.5 + (1 - np.hypot(x / width, y / height)) * min(width, height) / soft, 0, 1)


def draw_face(rng: np.random.Generator) -> Face:
    across, y = np.meshgrid(*[np.linspace(-EXTENT, EXTENT, _PIXELS, dtype=np.float32)] * 2)
    x = abs(across)
    image = np.full((_PIXELS, _PIXELS, 3), rng.uniform(170, 215), np.float32)

    def paint(colour: np.ndarray | float, cover: np.ndarray) -> None:
        image[...] += (np.float32(colour) - image) * cover[..., None]

    def grain(width: float, height: float) -> np.ndarray:
        noise = cv2.GaussianBlur(
            rng.standard_normal(x.shape, np.float32), (0, 0), sigmaX=width, sigmaY=height
        )
        return noise / noise.std()

    vary = rng.uniform
    skin = np.array([95, 125, 175]) + vary(-0.5, 1) * np.array([75, 70, 62])
    hair = np.array([22, 30, 42]) * vary(0.7, 2.0)
    cheeks, chin, brow, nose, mouth = (
        vary(1.05, 1.17),
        vary(1.68, 1.82),
        vary(-0.36, -0.27),
        vary(0.62, 0.72),
        vary(1.04, 1.14),
    )
    nose_width, mouth_width, lips, eye = vary(0.2, 0.27), vary(0.36, 0.45), vary(0.08, 0.12), vary(0.07, 0.09)

    # Hair, neck and head, shaded darker towards the edges.
    paint(hair, _oval(x, y + 0.15, cheeks + 0.2, 1.6, 0.05))
    paint(skin * 0.6, _oval(x, y - 2, 0.72, 1.5))
    jaw = x * (1 + 0.07 * np.clip(y - 0.3, 0, None) ** 2)
    head = _oval(jaw, y - 0.15, cheeks, chin - 0.15)
    paint(skin, head)
    paint(skin * 0.55, head * np.clip(np.hypot(jaw / cheeks, (y - 0.15) / (chin - 0.15)), 0, 1) ** 5 * 0.8)
    paint(hair, head * np.clip((-y - vary(0.85, 1.05) + 0.35 * x**2 + 0.03 * grain(1, 8)) / 0.06, 0, 1))
    paint(skin * 1.15, 0.6 * _glow(x - 0.55, y - 0.45, 0.2, 0.16) + 0.5 * _glow(x, y + 0.6, 0.4, 0.17))

    # Sockets, brows and eyes.
    paint(skin * 0.55, 0.75 * _glow(x - 0.46, y + 0.04, 0.24, 0.13))
    arch = y - brow - vary(0.3, 0.9) * (x - 0.56) ** 2
    paint(
        hair,
        _oval(x - 0.52, arch, 0.33, vary(0.04, 0.065), 0.04) * np.clip(0.8 + 0.15 * grain(1.6, 0.6), 0, 1),
    )
    paint(skin * 0.45, 0.6 * _glow(x - 0.5, y + eye + 0.05 - 1.6 * (x - 0.5) ** 2, 0.15, 0.012))
    paint(hair * 0.7, _oval(x - 0.51, y + 0.014, 0.235, eye + 0.014, 0.02))
    opening = _oval(x - 0.5, y - 0.006, 0.205, eye - 0.008)
    paint(skin * 0.35 + 115, opening)
    paint(
        np.array([25, 42, 68]) + vary(0, 1) ** 2 * np.array([80, 48, 2]),
        opening * _oval(x - 0.5, y, 0.095, 0.095),
    )
    paint(12, _oval(x - 0.5, y, 0.04, 0.04))
    paint(235, _oval(abs(across - 0.025) - 0.5, y + 0.03, 0.014, 0.014))

    # Nose and the folds beside it.
    paint(skin * 0.7, 0.55 * _glow(x - 0.11 - 0.13 * y, y - nose / 2, 0.045, 0.22))
    paint(skin * 1.2, 0.7 * _glow(x, y - nose / 2 + 0.05, 0.06, 0.28))
    paint(
        skin * 0.5,
        0.6 * _glow(x, y - nose - 0.07, 0.17, 0.04)
        + 0.5 * _glow(x - nose_width - 0.02, y - nose + 0.03, 0.025, 0.06),
    )
    paint(skin * 0.25, 0.9 * _oval(x - nose_width / 2, y - nose - 0.02, 0.065, 0.03, 0.025))
    paint(
        skin * 0.7,
        vary(0.2, 0.5) * _glow(x - nose_width - 0.1 - 0.55 * (y - nose), y - nose - 0.2, 0.035, 0.16),
    )

    # Lips and chin.
    smile = y - mouth + vary(-0.1, 0.2) * x**2
    taper = np.clip(1 - (x / mouth_width) ** 2, 0.01, 1) ** 0.35
    paint(skin * [0.72, 0.64, 0.82], _oval(x, (smile - 0.015) / taper, mouth_width, lips + 0.015, 0.025))
    paint(skin * 0.25, 0.9 * _oval(x, smile, mouth_width + 0.02, 0.016, 0.02))
    paint(skin * 0.6, 0.6 * _glow(x, y - mouth - lips - 0.1, 0.18, 0.04))

    # Pores, blotches and uneven light give motion something to show on.
    image *= (1 + 0.022 * grain(0.9, 0.9) + 0.015 * grain(4, 4) + vary(-0.08, 0.08) * across)[..., None]
    landmarks = {
        "inner brow": (0.26, brow),
        "outer brow": (0.72, brow),
        "lid": (0.5, -eye),
        "under eye": (0.5, eye + 0.03),
        "cheek": (0.58, 0.42),
        "nostril": (nose_width, nose - 0.08),
        "mouth corner": (mouth_width, mouth),
        "chin": (0.1, mouth + 0.3),
    }
    return Face(cv2.GaussianBlur(image, (0, 0), 0.7), landmarks)
