"""Folders of numbered images."""

import os
import re
from io import FileIO
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from mer_core.errors import UserError
from mer_core.files import writing_to

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".pgm", ".webp")
MAX_SIDE = 4096  # pixels

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # we name damaged files ourselves


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise UserError(
            f"{width}×{height} frames are past the limit of {MAX_SIDE} pixels a side: scale them down"
        )


def numbered_images(folder: Path) -> dict[int, str]:
    """Return each frame's file name by its number, which is the last one in the name."""
    frames: dict[int, str] = {}
    for name in sorted(file.name for file in os.scandir(folder)):
        digits = re.findall(r"\d+", name.rpartition(".")[0])
        if digits and name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith("."):
            if (number := int(digits[-1])) in frames:
                raise UserError(f"{frames[number]} and {name} are both frame {number}: remove one")
            frames[number] = name
    if not frames:
        raise UserError(f"the folder {folder.name} holds no numbered images")
    return dict(sorted(frames.items()))


def image_size(file: Path) -> tuple[int, int] | None:
    """Return the width and height from the header alone, or None if the file is damaged."""
    try:
        with Image.open(file) as image:
            return image.size
    except Image.DecompressionBombError:
        raise UserError(f"its frames are far past the limit of {MAX_SIDE} pixels a side") from None
    except OSError:
        return None


def read_image(file: str, colour: bool) -> np.ndarray | None:
    """Return a grey or RGB picture of 8 or 16 bits, or None if the file is damaged."""
    with FileIO(file) as stream:  # imread cannot open non-ASCII paths on Windows
        content = stream.readall()
    if content.startswith(b"\xff\xd8"):
        try:
            # OpenCV paints over a damaged JPEG, and does not say so.
            check_size(*simplejpeg.decode_jpeg_header(content)[1::-1])
            frame = simplejpeg.decode_jpeg(content, "RGB" if colour else "GRAY")
            if b"Exif" not in content[:64]:  # else it may ask to be turned, which OpenCV does
                return frame if colour else frame[..., 0]
        except UserError:
            raise
        except ValueError as error:
            if not re.search(r"\b\d extraneous bytes", str(error)):  # some cameras pad sound files
                return None
    mode = (cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE) | cv2.IMREAD_ANYDEPTH
    picture = cv2.imdecode(np.frombuffer(content, np.uint8), mode) if content else None
    if picture is None:
        return None
    if picture.dtype not in (np.uint8, np.uint16):
        raise UserError(f"{Path(file).name} holds {picture.dtype} pixels: save the frames with 8 or 16 bits")
    check_size(*picture.shape[1::-1])
    return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) if colour else picture


def write_image(file: Path, picture: np.ndarray) -> None:
    """Write a grey or BGR picture in the format that the file's suffix names."""
    with writing_to(file):
        file.write_bytes(cv2.imencode(file.suffix, picture)[1].tobytes())
