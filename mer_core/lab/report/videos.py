"""Classifying or searching many videos, and writing the events for spreadsheets and for ELAN."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pandas as pd

from mer_core.errors import UserError
from mer_core.lab.data.catalogue import SYNTHETIC
from mer_core.lab.data.footage import open_footage
from mer_core.lab.files import require_ours, write_atomically
from mer_core.lab.report.tables import csv_bytes, csv_text
from mer_core.lab.run.execution import Execution, map_on_threads
from mer_core.lab.video.clips import hint_for, open_clip
from mer_core.lab.video.model import Model, likeliest
from mer_core.lab.video.spotting import Spotting, SpottingOptions, spot
from mer_core.lab.video.truth import BenchmarkTruth, Interval, Truth, read_truth, scores_by_kind

_VIDEOS_AT_ONCE = 64


def predict_each(
    model: Model, videos: Sequence[Path], pictures: Path | None, **options: Any
) -> Iterator[dict]:
    """Yield for each video its probabilities or its error. `pictures` is a folder for Grad-CAM."""
    if options.get("units") is not None and model.card.built_in and not model.method.oracle:
        raise UserError(f"--units has no effect, since this {model.method.title} model reads no annotations")
    files = []
    if pictures:
        from mer_core.lab.report.gradcam import require_explainable, write_explanation

        require_explainable(model)
        files = [require_ours(pictures / f"{at}-{video.stem}.png") for at, video in enumerate(videos, 1)]

    def prepared(video: Path) -> Any:
        try:
            clip = model.as_trained(open_clip(video, **options))
            return clip, model.inputs(clip), hint_for(clip)
        except (UserError, OSError) as error:
            return str(error)

    for start in range(0, len(videos), _VIDEOS_AT_ONCE):
        some = videos[start : start + _VIDEOS_AT_ONCE]
        outcomes = map_on_threads(prepared, some, "Reading", Execution())
        for at, (video, outcome) in enumerate(zip(some, outcomes, strict=True), start):
            if isinstance(outcome, str):
                yield {"video": str(video), "error": outcome}
                continue
            clip, inputs, hint = outcome
            probabilities = model.probabilities(inputs)
            entry = {
                "video": str(video),
                "predicted": likeliest(probabilities),
                "probabilities": probabilities,
            }
            entry["hint"] = hint
            if pictures:
                write_explanation(model, clip, inputs, files[at])
                entry["picture"] = str(files[at])
            yield entry


_CSV_MARK = b"video,kind,onset,apex,offset,onset_seconds,"
_AUTHOR = "mer spot"


def spot_each(
    videos: Sequence[Path],
    model: Model | None,
    truth: Path | None,
    csv_file: Path | None,
    eaf_file: Path | None,
    say: Callable[[object], None],
    **options: Any,
) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """Return an entry for each video, with its events or its error, and the scores if there is a truth."""
    options = {name: value for name, value in options.items() if value is not None}
    SpottingOptions(**options)  # every mistake shows before any video is searched
    true = read_truth(truth) if truth else None
    if isinstance(true, BenchmarkTruth):
        videos = [video for path in videos for video in true.videos_under(path)]
        true.of_videos(videos)
        options.setdefault("fps", true.benchmark.fps)
    elif true:
        true.of_videos(videos, [_frame_numbers(video) for video in videos])
    files = [file.resolve() for file in (truth, csv_file, eaf_file) if file]
    if len(set(files)) < len(files):
        raise UserError("--truth, --csv and --eaf each need a file of their own")
    if csv_file:
        require_ours(csv_file, _CSV_MARK)
    if eaf_file:
        require_ours(eaf_file, _AUTHOR.encode())
        if len(videos) > 1:
            raise UserError("an ELAN file belongs to one video: give --eaf one video at a time")

    entries: list[dict[str, Any]] = []
    spotted: list[list[Interval]] = []
    tables = []
    for video in videos:
        try:
            found = spot(video, model, **options)
        except (UserError, OSError) as error:
            entries.append({"video": str(video), "error": str(error)})
            spotted.append([])  # it has missed all of its intervals
            continue
        counts = {
            name: getattr(found, name) for name in ("fps", "frames", "frames_with_face", "synthetic", "hints")
        }
        events = {name: list(map(asdict, getattr(found, name))) for name in ("intervals", "macro")}
        entries.append({"video": str(video), **counts, **events})
        spotted.append([Interval(each.onset, each.offset, each.kind) for each in found.events])
        tables.append(_rows(video, found, model))
        say("\n  ".join([f"{video}: {found}", *map(str, found.events), *found.hints]))
        if eaf_file:
            write_atomically(require_ours(eaf_file), elan_document(found, model, eaf_file))
    if csv_file and tables:
        write_atomically(require_ours(csv_file), csv_bytes(csv_text(pd.concat(tables))))
    if not true:
        return entries, None
    scores = scores_by_kind(true, videos, spotted)
    say(_scores_in_words(scores, true, any(entry.get("synthetic") for entry in entries)))
    return entries, scores


def _frame_numbers(video: Path) -> Sequence[int]:
    try:
        return open_footage(video).numbers
    except UserError, OSError:  # it is named with its cause when its turn comes
        return ()


def _rows(video: Path, found: Spotting, model: Model | None) -> pd.DataFrame:
    table = found.table()
    table.insert(0, "video", str(video))
    return table.assign(
        synthetic_video=found.synthetic, synthetic_model=model.card.synthetic if model else None
    )


def _scores_in_words(scores: dict[str, Any], truth: Truth, synthetic: bool) -> str:
    def line(own: dict[str, Any]) -> str:
        figures = [
            f"{name.replace('_', ' ')} {round(each, 3):g}"
            for name, each in own.items()
            if not isinstance(each, dict | list)
        ]
        return ", ".join(figures) + (SYNTHETIC if synthetic else "")

    lines = [
        line(scores),
        *(f"  {kind} alone: {line(scores[kind])}" for kind in ("micro", "macro") if kind in scores),
    ]
    if isinstance(truth, BenchmarkTruth):
        benchmark = truth.benchmark
        if left_out := scores["videos_left_out"]:
            given = len(truth.intervals) - len(left_out)
            lines.append(
                f"Incomplete: {given} of the sheet's {len(truth.intervals)} videos were given, "
                "so these scores cannot be compared with reported ones."
            )
        lines.append(
            f"Reported on all of {benchmark.title}: f1 {benchmark.reported_micro_f1} on micro alone, "
            "by the training-free winner of MEGC2021."
        )
    return "\n".join(lines)


def _media_descriptor(video: Path, eaf_file: Path) -> dict[str, str]:
    """ELAN takes what follows file:// as a plain path. It tries the relative one if both files have moved."""
    video = video.parent.resolve() / video.name
    media = {
        "MEDIA_URL": unquote(video.as_uri()),
        "MIME_TYPE": "video/mp4" if video.suffix.lower() == ".mp4" else "video/*",
    }
    with suppress(ValueError):  # on Windows, no relative path leads to another drive
        relative = Path(os.path.relpath(video, eaf_file.parent.resolve())).as_posix()
        media["RELATIVE_MEDIA_URL"] = relative if relative.startswith("../") else f"./{relative}"
    return media


def elan_document(found: Spotting, model: Model | None, file: Path) -> bytes:
    """Return the content of an EAF 3.0 `file`, with a tier each for micro and macro events."""
    about = {
        "AUTHOR": _AUTHOR,
        "DATE": datetime.now(UTC).isoformat(timespec="seconds"),
        "FORMAT": "3.0",
        "VERSION": "3.0",
    }
    schema = {
        "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
        "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
    }
    document = Element("ANNOTATION_DOCUMENT", about | schema)
    header = SubElement(document, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if (video := found.footage.path).is_file():
        SubElement(header, "MEDIA_DESCRIPTOR", _media_descriptor(video, file))
    order = SubElement(document, "TIME_ORDER")
    tiers = {
        kind: SubElement(document, "TIER", LINGUISTIC_TYPE_REF="movement", TIER_ID=kind)
        for kind in ("micro", "macro")
    }
    for number, event in enumerate(found.events, 1):
        slots = f"ts{2 * number - 1}", f"ts{2 * number}"
        for slot, seconds in zip(slots, (event.onset_seconds, event.offset_seconds), strict=True):
            SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(round(1000 * seconds)))
        names = {"ANNOTATION_ID": f"a{number}", "TIME_SLOT_REF1": slots[0], "TIME_SLOT_REF2": slots[1]}
        annotation = SubElement(SubElement(tiers[event.kind], "ANNOTATION"), "ALIGNABLE_ANNOTATION", names)
        text = f"{event.region}: {event.predicted}" if event.predicted else event.region
        if event.predicted and model and model.card.synthetic:
            text += " (trained on synthetic data)"
        SubElement(annotation, "ANNOTATION_VALUE").text = text
    SubElement(
        document,
        "LINGUISTIC_TYPE",
        GRAPHIC_REFERENCES="false",
        LINGUISTIC_TYPE_ID="movement",
        TIME_ALIGNABLE="true",
    )
    indent(document)
    return tostring(document, "UTF-8", xml_declaration=True)
