"""Applying a protocol: which clips count, and as which class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from mer_core.data.catalogue import CATALOGUE, PROTOCOLS, Protocol
from mer_core.data.entries import Listing
from mer_core.data.findings import Finding
from mer_core.data.names import names_clip, plain
from mer_core.errors import UserError, unknown
from mer_core.settings import read_yaml

_THREE_CLASSES = {"negative", "positive", "surprise"}


def read_protocol(choice: str | None) -> Protocol | None:
    """Return the user's own protocol, if `choice` names a file."""
    if not choice or not choice.lower().endswith((".yaml", ".yml")):
        return None
    return Protocol(**read_yaml(Path(choice).expanduser()))


def check_labels(protocol: Protocol, listings: Sequence[Listing]) -> None:
    """Refuse a label of the protocol that none of these datasets has."""
    present = {entry.clip.label for listing in listings for entry in listing.entries}
    present |= {
        label for each in listings if each.source.description for label in each.source.description.labels
    }
    unmapped = present - set(protocol.labels or ())
    # One file may serve several licensed datasets, of which only some are given now.
    licensed = any(listing.source.name in CATALOGUE for listing in listings)
    elsewhere = {label for each in CATALOGUE.values() for label in each.labels if licensed}
    for label in sorted(set(protocol.labels or ()) - present):
        if (
            label not in elsewhere | _THREE_CLASSES
            or not licensed
            or get_close_matches(label, unmapped, 1, 0.8)
        ):
            raise UserError(f"the protocol has an {unknown('label', label, unmapped or present)}")


def _defined(listing: Listing) -> dict[str, Protocol]:
    return listing.source.description.protocols if listing.source.description else {}


def is_for_others(choice: str, listing: Listing, given: Sequence[Listing]) -> bool:
    """Return whether a protocol is another given dataset's very own, as `confirm` is PEDFE's."""
    name = plain(choice)
    return name not in (*PROTOCOLS, *_defined(listing)) and any(name in _defined(other) for other in given)


def _built_in(choice: str, listing: Listing) -> Protocol:
    defined = _defined(listing)
    if choice in defined:
        return defined[choice]
    if choice not in PROTOCOLS:
        raise UserError(unknown("protocol", choice, {*PROTOCOLS, *defined}))
    if choice == "all" or {entry.clip.label for entry in listing.entries} <= _THREE_CLASSES:
        return Protocol()
    raise UserError(
        f"the {choice} protocol is not defined for {listing.source.title}: map its labels in a protocol file"
    )


def apply_protocol(listing: Listing, choice: str, own: Protocol | None) -> Listing:
    """Return the listing under the user's `own` protocol, or else under the built-in one of this name."""
    name = Path(choice).name if own else plain(choice)
    protocol = own or _built_in(name, listing)
    known_labels = listing.source.description.labels if listing.source.description and not own else ()
    entries, findings, left_out = [], list(listing.findings), Counter[str]()
    remedy = "Choose another --protocol"
    outsiders = set()
    for entry in listing.entries:
        clip = entry.clip
        if protocol.subjects and not any(
            names_clip(f"{subject}/*", clip.dataset, clip.subject, clip.name) for subject in protocol.subjects
        ):
            outsiders.add(clip.person)
        elif known_labels and clip.label not in known_labels:  # a slip must not cost a clip, or make a class
            problem = f"its emotion column has an {unknown('label', clip.label, known_labels)}"
            findings.append(Finding.fault(clip.id, problem, "Correct the sheet, or write a protocol file"))
        elif protocol.labels is not None and clip.label not in protocol.labels:
            left_out[clip.label] += 1
        elif any(names_clip(pattern, clip.dataset, clip.subject, clip.name) for pattern in protocol.exclude):
            findings.append(Finding(clip.id, f"the protocol {name} excludes it", "left out", remedy))
        else:
            label = protocol.labels[clip.label] if protocol.labels else clip.label
            entries.append(replace(entry, clip=replace(clip, label=label)))
    if outsiders:
        problem = f"the protocol {name} does not take {len(outsiders)} of its people"
        findings.append(Finding(listing.source.name, problem, "left out", remedy))
    if left_out:
        counts = ", ".join(f"{count} {label}" for label, count in left_out.most_common())
        problem = f"the protocol {name} has no class for {counts}"
        findings.append(Finding(listing.source.name, problem, "left out", remedy))
    return replace(listing, source=replace(listing.source, protocol=name), entries=entries, findings=findings)
