"""Which clips count, and as which class."""

from collections import Counter
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from pydantic import field_validator

from mer_core.data.dataset import Finding
from mer_core.data.entries import Entry, Listing
from mer_core.data.names import class_name, names_clip, plain
from mer_core.errors import UserError, unknown
from mer_core.settings import Settings, read_yaml

NAMES = ("megc", "five-class", "all")


class Protocol(Settings):
    labels: dict[str, str] | None = None  # label to class; other labels are left out. None keeps all.
    exclude: tuple[str, ...] = ()

    @field_validator("labels")
    @classmethod
    def _spelt_plainly(cls, labels: dict[str, str] | None) -> dict[str, str] | None:
        return labels and {class_name(label): class_name(name) for label, name in labels.items()}


def _keep(*labels: str) -> dict[str, str]:
    return {label: label for label in labels}


def _three_classes(*negative: str) -> dict[str, str]:
    return {**dict.fromkeys(negative, "negative"), "happiness": "positive", "surprise": "surprise"}


_BUILT_IN = {
    ("megc", "casme2"): Protocol(
        labels=_three_classes("disgust", "repression"),
        # Two clips without a usable apex, and three that only the 2019 sheet calls surprise.
        exclude=("04/EP12_01f", "05/EP09_05f", "24/EP07_01", "24/EP07_04f", "24/EP10_03"),
    ),
    ("megc", "samm"): Protocol(labels=_three_classes("anger", "contempt", "disgust", "fear", "sadness")),
    ("five-class", "casme2"): Protocol(
        labels=_keep("disgust", "happiness", "others", "repression", "surprise")
    ),
    ("five-class", "samm"): Protocol(labels=_keep("anger", "contempt", "happiness", "other", "surprise")),
}


# All that the sheets hold. Any other label is a slip, and must not quietly cost its clip.
_SHEET_LABELS = {
    "casme2": ("disgust", "fear", "happiness", "others", "repression", "sadness", "surprise"),
    "samm": ("anger", "contempt", "disgust", "fear", "happiness", "other", "sadness", "surprise"),
}


def _find(choice: str, listing: Listing) -> tuple[str, Protocol]:
    if choice.lower().endswith((".yaml", ".yml")):
        protocol = Protocol(**read_yaml(Path(choice)))
        _refuse_typos(protocol, listing)
        return Path(choice).name, protocol
    if (name := plain(choice)) not in NAMES:
        raise UserError(unknown("protocol", choice, NAMES))
    if listing.source.standard and (name, listing.source.name) in _BUILT_IN:
        return name, _BUILT_IN[name, listing.source.name]
    if name == "all" or {entry.clip.label for entry in listing.entries} <= {
        "negative",
        "positive",
        "surprise",
    }:
        return name, Protocol()
    raise UserError(
        f"the {name} protocol is not defined for {listing.source.title}: map its labels in a protocol file"
    )


def _refuse_typos(protocol: Protocol, listing: Listing) -> None:
    """A misspelt label would drop a whole class."""
    present, mapped = {entry.clip.label for entry in listing.entries}, set(protocol.labels or ())
    for label in sorted(mapped - present):
        if get_close_matches(label, present - mapped, cutoff=0.8):
            raise UserError(f"the protocol has an {unknown('label', label, present - mapped)}")


def apply_protocol(listing: Listing, choice: str | None) -> tuple[Listing, tuple[str, ...]]:
    """The listing under a protocol, and the exclusions if the user wrote them."""
    name, protocol = _find(choice or listing.default_protocol, listing)
    kept: list[Entry] = []
    findings, left_out, remedy = list(listing.findings), Counter[str](), "Choose another --protocol"
    for entry in listing.entries:
        clip = entry.clip
        if protocol.labels is not None and clip.label not in protocol.labels:
            left_out[clip.label] += 1
            if name in NAMES and clip.label not in _SHEET_LABELS[clip.dataset]:
                problem = f"it has an {unknown('label', clip.label, _SHEET_LABELS[clip.dataset])}"
                findings.append(
                    Finding.fault(clip.id, problem, "Correct the sheet, or write a protocol file")
                )
        elif any(names_clip(pattern, clip.dataset, clip.subject, clip.name) for pattern in protocol.exclude):
            findings.append(Finding(clip.id, f"the protocol {name} excludes it", "left out", remedy))
        else:
            kept.append(
                replace(entry, clip=replace(clip, label=(protocol.labels or {}).get(clip.label, clip.label)))
            )
    if left_out:
        counts = ", ".join(f"{count} {label}" for label, count in left_out.most_common())
        findings.append(
            Finding(listing.source.name, f"the protocol {name} has no class for {counts}", "left out", remedy)
        )
    return Listing(
        replace(listing.source, protocol=name), kept, findings
    ), () if name in NAMES else protocol.exclude
