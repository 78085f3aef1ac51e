"""One long recording, as its notebook shows it."""

import io
from base64 import b64encode
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from IPython.display import HTML
from PIL import Image, ImageDraw

from mer_core.data.clips import SYNTHETIC, Clip
from mer_core.data.demo.recording import write_recording
from mer_core.data.layouts import recognise
from mer_core.errors import DryRun, Skipped, UserError
from mer_core.evaluation.fingerprint import code_key, key_of
from mer_core.evaluation.store import stored_folder
from mer_core.inference.model import Model, load_model
from mer_core.inference.spotting import spot
from mer_core.inference.spotting_scores import read_truth, spotting_scores
from mer_core.motion.crop import CROP_HEIGHT, CROP_WIDTH
from mer_core.motion.magnification import magnify
from mer_core.motion.pulses import THRESHOLD
from mer_core.reporting.faces import credit_for
from mer_core.reporting.figures import Plot, drawing
from mer_core.reporting.tables import Tables
from mer_core.reporting.templating import render
from mer_core.study import Study

_SIZE = 200  # pixels a side, while it is magnified
_MOST_FRAMES, _MILLISECONDS = 30, 1500  # of the animation


class Walkthrough:
    def __init__(self, study: Study) -> None:
        self._study, self._settings = study, study.params.recording
        if not self._settings.path:
            if study.params.data:
                raise Skipped("a long video, given with --set recording.path=FILE")
            seed = study.params.demo.seed
            key = key_of(code_key(write_recording.__module__), seed)
            folder = stored_folder(f"demo/{key}", lambda folder: write_recording(folder, seed))
            self._settings = self._settings.but(path=folder / "recording.avi", truth=folder / "truth.csv")
        if study.params.dry_run:
            raise DryRun
        self._path, truth = Path(str(self._settings.path)).expanduser().absolute(), self._settings.truth
        self._truth = read_truth(truth.expanduser(), [self._path])[0] if truth else None
        self.found = spot(self._path, fps=self._settings.fps, timeline=True)
        self._title = "The recording" + SYNTHETIC * self.found.synthetic

    @cached_property
    def model(self) -> Model:
        if self._settings.model:
            return load_model(self._settings.model)
        return self._study.model(self._study.params.dual_branch, self._study.filmed[0])

    def timeline(self) -> Plot:
        found = self.found
        with drawing("The score of facial movement over time", 9.6, 2.8) as plot:
            axes = plot.figure.add_subplot(title=self._title, xlabel="seconds", ylabel="score")
            for stretch in found.timeline:
                axes.plot(
                    (stretch.start + np.arange(len(stretch.unrest))) / found.fps,
                    stretch.unrest,
                    "C0",
                    linewidth=1,
                    label="score",
                )
            for each in found.intervals:
                axes.axvspan(
                    each.onset_seconds,
                    each.offset_seconds,
                    color="C1",
                    alpha=0.25,
                    linewidth=0,
                    label="spotted",
                )
            for span in self._truth or ():
                axes.plot(
                    [*map(found.seconds, span)],
                    [0, 0],
                    "C2",
                    linewidth=6,
                    solid_capstyle="butt",
                    label="true",
                )
            axes.axhline(THRESHOLD, color="grey", linestyle=":", label="threshold")
            axes.set_xlim(0, found.frames / found.fps)
            marks = {label: mark for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)}
            plot.figure.legend(marks.values(), marks, loc="outside right upper")
        return plot

    def intervals(self) -> Tables:
        rows = [
            [
                f"{each.onset} to {each.offset}",
                each.onset_seconds,
                each.offset_seconds,
                each.region,
                each.score,
            ]
            for each in self.found.intervals
        ]
        caption, note = f"{self._title}: {repr(self.found).removesuffix(SYNTHETIC)}", ""
        if self._truth is not None:
            scores = spotting_scores(
                [(self._truth, [(each.onset, each.offset) for each in self.found.intervals])]
            )
            note = "Against the true intervals: hits {hits}, false alarms {false_alarms}, misses {misses}"
            note = f"{note.format(**scores)}, F1 {scores['f1']:.2f}."
        frame = pd.DataFrame(rows, columns=["Frames", "From, s", "To, s", "Region", "Score"])
        return Tables({caption: frame}, prose=True, notes={caption: note})

    def predictions(self) -> Tables:
        self.found.classify(self.model)
        rows = [
            {
                "Frames": f"{each.onset} to {each.offset}",
                "Region": each.region,
                "Predicted": each.predicted or each.note,
            }
            | {f"p({name})": share for name, share in (each.probabilities or {}).items()}
            for each in self.found.intervals
        ]
        caption = (
            f"{self._title}: classes by {self.model.card.method}"
            + ", trained on synthetic data" * self.model.card.synthetic
        )
        return Tables(
            {caption: pd.DataFrame(rows)},
            prose=True,
            notes={caption: repr(self.model).replace("\n", ". ", 1)},
        )

    def animation(self, alpha: float) -> HTML:
        """The strongest movement as filmed and magnified, if the face may be shown."""
        gif, (shown, credit) = "", self._permission()
        if not self.found.intervals:
            caption = "No movement was spotted."
        elif not shown:
            caption = "The animation is withheld, since it would show a person's face."
        else:
            best = max(self.found.intervals, key=lambda each: each.score)
            caption = f"{self._title}, frames {best.onset} to {best.offset}: as filmed, and at α = {alpha:g}"
            if isinstance(clip := next(self.found.clips([best])), UserError):
                caption = "The face could not be cropped in the strongest movement."
            else:
                gif = b64encode(_side_by_side(clip, alpha, credit)).decode()
        return HTML(render("animation.html", caption=caption, gif=gif))

    def _permission(self) -> tuple[bool, str]:
        """A licensed dataset's recording goes by its subject, whatever `show_face` says."""
        if self.found.synthetic or not (known := recognise(self._path)):
            return self.found.synthetic or self._settings.show_face, ""
        clip = Clip(known[0], known[2].subject, "", "")
        return self._study.faces.may_show(clip), credit_for(clip)


def _side_by_side(clip: Clip, alpha: float, credit: str) -> bytes:
    frames = np.concatenate(list(magnify(clip.frames(_SIZE), clip.fps, [1, alpha])), axis=2)
    images = [
        Image.fromarray(frame).resize((2 * CROP_WIDTH, CROP_HEIGHT))
        for frame in frames[:: -(-len(frames) // _MOST_FRAMES)]
    ]
    for image in images:
        ImageDraw.Draw(image).text((4, CROP_HEIGHT - 14), credit, fill=255)
    timing = {"duration": _MILLISECONDS // len(images), "loop": 0}
    images[0].save(content := io.BytesIO(), "GIF", save_all=True, append_images=images[1:], **timing)
    return content.getvalue()
