"""Findings in words: a paper's claims with the verdicts that their intervals give, and a headline."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mer_core import statistics
from mer_core.errors import UserError, unknown
from mer_core.lab.report import attachments
from mer_core.lab.report.attachments import render
from mer_core.lab.report.score_tables import clips_in, gaps_from, held_out_alike, runs_with, tallies
from mer_core.lab.report.tables import Table
from mer_core.lab.results import split_runs
from mer_core.metrics import METRICS, classes_of, mean_scores, people_in, tally
from mer_core.statistics import estimate, is_above_chance

SUPPORTED, CONTRADICTED, UNDECIDED = "supported", "contradicted", "too few people to say"
NO_VERDICT = "no verdict on synthetic data"
_SMALLER = "smaller than reported"
_COLUMNS = ["data", "effect", "low", "high", "synthetic"]


def contrast(results: pd.DataFrame, weights: Mapping[str, float], metric: str = "uf1") -> pd.DataFrame:
    """Return a weighted sum of some variants' scores on each dataset, with its 95% interval over subjects.

    Parameters
    ----------
    weights : dict
        A factor for each variant. {"with": 1, "without": -1} gives the gain of the first. Variants must
        have the same folds, and the same clips unless the factors on each set of clips sum to zero.
    metric : "uf1", "uar" or "accuracy"

    Returns
    -------
    DataFrame
        A row for each dataset that has all of those variants: data, effect, low and high in percentage
        points, synthetic, p, and at_chance, which is true if no variant's UF1 is detectably above chance.
        Neither the interval nor p is corrected for other contrasts.
    """
    if metric.lower() not in METRICS:
        raise UserError(unknown("metric", metric, METRICS))
    runs = {data: _by_variant(variants) for data, variants in split_runs(results).items()}
    known = {name for variants in runs.values() for name in variants}
    if strangers := [name for name in weights if name not in known]:
        raise UserError(unknown("variant", strangers[0], known))
    if not any(weights.values()):
        raise UserError("a contrast needs a weight for at least one variant")
    found = []
    for data, variants in runs.items():
        if weights.keys() <= variants.keys():
            _require_comparable(data, variants, weights)
            used = pd.concat(variants[name] for name in weights)
            classes, people = classes_of(used), people_in(used)
            terms = [(weight, tally(variants[name], classes, people)) for name, weight in weights.items()]
            effect = estimate(terms, metric.lower())
            limits = 100 * (effect.value + np.array([0, -effect.margin(), effect.margin()]))
            at_chance = metric.lower() == "uf1" and not any(is_above_chance(counts) for _, counts in terms)
            found.append((data, *limits, bool(used["synthetic"].any()), effect.p(), at_chance))
    if not found:
        raise UserError(f"no dataset has all of the variants {', '.join(weights)}")
    return pd.DataFrame(found, columns=[*_COLUMNS, "p", "at_chance"])


def _require_comparable(
    data: str, variants: Mapping[str, pd.DataFrame], weights: Mapping[str, float]
) -> None:
    """Other folds or other clips would pass for an effect. Two gains may still come from other clips."""
    names = " and ".join(f"“{name}”" for name in weights)
    if not held_out_alike(variants[name] for name in weights):
        raise UserError(f"on {data}, {names} held out different things, so they cannot be compared")
    sums = defaultdict[frozenset, float](float)
    for name, weight in weights.items():
        sums[clips_in(variants[name])] += weight
    if len(sums) > 1 and not np.allclose(list(sums.values()), 0):
        raise UserError(
            f"on {data}, {names} predicted different clips: the weights on each set must sum to 0"
        )


def _by_variant(runs: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """A run answers to its name in tables, and to its variant's name unless another run shares that."""
    names = [rows["variant"].iloc[0] for rows in runs.values()]
    unique = {name: rows for name, rows in zip(names, runs.values(), strict=True) if names.count(name) == 1}
    return {**unique, **runs}


@dataclass(frozen=True, eq=False)
class Claim:
    """Something that a paper says, and the one effect by which we judge it.

    Parameters
    ----------
    says : str
        The claim, in a few words.
    test : str
        What was measured, and against which control.
    effects : DataFrame
        From `contrast`, or any table with its columns data, effect, low, high and synthetic.
    reported : dict or str
        The paper's own effect by dataset, or a few words if it gives none.
    unit : str
        Of the effect.
    below : float
        The claim is that the effect is under this. By default it is that the effect is above zero.
    """

    says: str
    test: str
    effects: pd.DataFrame
    reported: Mapping[str, float] | str = "not measured"
    unit: str = "UF1 points"
    below: float | None = None

    def __post_init__(self) -> None:
        if missing := [name for name in _COLUMNS if name not in getattr(self.effects, "columns", ())]:
            raise UserError(f"the effects of “{self.says}” lack the columns {', '.join(missing)}")

        if not isinstance(self.reported, str | Mapping):
            raise UserError("reported must be a few words, or effects by dataset, as in {'SMIC': 3.8}")

    def verdict(self, low: float, high: float) -> str:
        """Return what an interval says. It is undecided for as long as it reaches both sides."""
        if self.below is None:
            return SUPPORTED if low > 0 else CONTRADICTED if high < 0 else UNDECIDED
        return SUPPORTED if high < self.below else CONTRADICTED if low > self.below else UNDECIDED

    def _figure(self, number: float) -> str:
        """Two decimals where one would hide on which side of the claim's limit a number lies."""
        decimals = 2 if abs(number - (self.below or 0)) < 0.1 or (self.below and abs(number) < 10) else 1
        return f"{number:{'' if self.below else '+'}.{decimals}f}".replace("-", "−")

    def _cell(self, row: Any) -> dict[str, str]:
        verdict = NO_VERDICT if row.synthetic else self.verdict(row.low, row.high)
        reported = [] if isinstance(self.reported, str) or self.below is not None else self.reported.values()
        is_smaller = verdict in (SUPPORTED, UNDECIDED) and row.high < min(reported, default=-np.inf)
        remark = _SMALLER if is_smaller else ""
        if getattr(row, "at_chance", False) and not row.synthetic:
            remark = "neither side is above chance"
        interval = "" if row.low == row.high else f"({self._figure(row.low)} to {self._figure(row.high)})"
        return {
            "effect": self._figure(row.effect),
            "interval": interval if np.isfinite(row.high) else "(no interval)",
            "verdict": verdict,
            "remark": remark,
        }

    def record(self) -> dict[str, Any]:
        """Return the claim as a page shows it."""
        reported = self.reported
        if not isinstance(reported, str):
            reported = ", ".join(f"{self._figure(effect)} on {name}" for name, effect in reported.items())
        cells = {row.data: self._cell(row) for row in self.effects.itertuples()}
        return {"says": self.says, "test": self.test, "unit": self.unit, "reported": reported, "cells": cells}


class Ledger:
    """Claims with their verdicts. When a cell shows it, `mer report` opens the index with it.

    Parameters
    ----------
    title : str
        Whose claims they are.
    note : str
        What a reader must know to judge them, such as the size at which the networks ran.
    """

    def __init__(self, title: str, claims: Sequence[Claim], note: str = "") -> None:
        if not claims:
            raise UserError("a ledger needs at least one claim")
        self.title, self.claims, self.note = title, list(claims), note

    def table(self) -> Table:
        """Return a row for each claim and dataset, with plain numbers."""
        rows = [
            {
                "claim": claim.says,
                "data": row.data,
                **{name: round(float(getattr(row, name)), 4) for name in ("effect", "low", "high")},
                "unit": claim.unit,
                "verdict": ", ".join(filter(None, [cell["verdict"], cell["remark"]])),
                "reported": record["reported"],
                "test": claim.test,
            }
            for claim in self.claims
            for record in [claim.record()]
            for row, cell in zip(claim.effects.itertuples(), record["cells"].values(), strict=True)
        ]
        numbers = pd.DataFrame(rows)
        shown = numbers.drop(columns=["reported", "test"])
        return Table(shown, f"{self.title}: effects with their 95% intervals", self.note, numbers)

    def _record(self) -> dict[str, Any]:
        claims = [claim.record() for claim in self.claims]
        data = list(dict.fromkeys(name for claim in claims for name in claim["cells"]))
        verdicts = Counter(cell["verdict"] for claim in claims for cell in claim["cells"].values())
        counts = [
            f"{verdicts[each]} {each}" for each in (SUPPORTED, CONTRADICTED, UNDECIDED) if verdicts[each]
        ]
        tally = f"Verdicts in all: {', '.join(counts)}." if counts else ""
        return {"title": self.title, "note": self.note, "tally": tally, "data": data, "claims": claims}

    def answer(self) -> Answer:
        """Say which claims held, and on which data."""
        record = self._record()

        def where(data: tuple[str, ...]) -> str:
            if len(data) == len(record["data"]) > 1:
                return "both" if len(data) == 2 else "all of them"
            return "; and on ".join(data)

        def claims_with(part: str, value: str, opening: str) -> list[str]:
            by_data = defaultdict(list)
            for claim in record["claims"]:
                if on := tuple(data for data, cell in claim["cells"].items() if cell[part] == value):
                    by_data[on].append(f"“{claim['says']}”")
            return [f"{opening} on {where(on)}: {_with_and(says)}." for on, says in by_data.items()]

        sentences = claims_with("verdict", SUPPORTED, "Supported")
        sentences += claims_with("verdict", CONTRADICTED, "Contradicted")
        if undecided := [
            f"“{claim['says']}”"
            for claim in record["claims"]
            if {cell["verdict"] for cell in claim["cells"].values()} - {NO_VERDICT} == {UNDECIDED}
        ]:
            sentences.append(f"Too few people to say: {_with_and(undecided)}.")
        sentences += claims_with("remark", _SMALLER, "Any effect is smaller than reported")
        if not sentences:
            return Answer("The data is synthetic, so no claim gets a verdict.")
        return Answer(f"Tested on {'; and on '.join(record['data'])}.", *sentences)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return render("ledger.html", ledger=self._record())

    def _repr_mimebundle_(self, **_: object) -> dict:
        notes = {attachments.NOTES: {"ledgers": [self._record()]}} if attachments.files_wanted() else {}
        return notes | self.table()._repr_mimebundle_()


class Headline:
    """Say for each dataset which method did best, and over which others its lead is detectable.

    When a cell shows it, `mer report` puts the sentences on the index, with a chart of the scores.

    Parameters
    ----------
    always : list of str
        The variants that the chart shows beside the best one. Oracles never compete.
    """

    def __init__(self, results: pd.DataFrame, always: list[str] | None = None) -> None:
        self.summaries = [
            _summary(data, variants, always or [])
            for data, variants in split_runs(results).items()
            if not all(rows["oracle"].any() for rows in variants.values())
        ]

    def __repr__(self) -> str:
        return "\n".join(f"{each['data']}: {each['sentence']}" for each in self.summaries)

    def _repr_html_(self) -> str:
        return render("headline.html", summaries=self.summaries)

    def _repr_mimebundle_(self, **_: object) -> dict:
        return {attachments.NOTES: {"summaries": self.summaries}} if attachments.files_wanted() else {}


def _with_and(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _lead(gaps: pd.DataFrame, others: list[str]) -> str:
    """Say which of the other methods, best first, the winner detectably beats."""
    tested = [name for name in others if name in gaps.index]
    beaten = [name for name in tested if gaps.loc[name, "p"] < statistics.LEVEL]
    close = [name for name in tested if name not in beaten]
    if not tested:
        return ""
    if not (beaten and close):
        whom = tested[0] if len(tested) == 1 else "each of the others" if beaten else "any of the others"
        return f" Its lead over {whom} is {'' if beaten else 'not '}detectable."
    return f" Its lead is detectable over {_with_and(beaten)}, but not over {_with_and(close)}."


def _summary(data: str, variants: dict[str, pd.DataFrame], always: list[str]) -> dict[str, Any]:
    counts = {name: each for name, each in tallies(variants).items() if not variants[name]["oracle"].any()}
    uf1 = {name: round(100 * float(mean_scores(each)[-1]), 1) for name, each in counts.items()}
    ranked = sorted(uf1, key=uf1.__getitem__, reverse=True)
    best, tied = ranked[0], [name for name in ranked if uf1[name] == uf1[ranked[0]]]
    if len(ranked) == 1:
        sentence = f"{best} scores UF1 {uf1[best]}."
    elif len(tied) > 1:
        sentence = f"{_with_and(tied)} share the best UF1 of {len(ranked)} methods, {uf1[best]}."
    else:
        sentence = f"{best} does best of {len(ranked)} methods, with UF1 {uf1[best]}."
        sentence += _lead(gaps_from(variants, best), ranked[1:])
    shown = [name for name in ranked if name == best or variants[name]["variant"].iloc[0] in always]
    if at_chance := [name for name in ranked if not statistics.is_above_chance(counts[name])]:
        sentence += f" Not detectably above chance: {', '.join(at_chance)}."
    rows = variants[best]
    return {
        "data": f"{data}, {rows['label'].nunique()} classes",
        "size": f"{int(counts[best][:, 0].sum()):,} clips of {len(counts[best])} subjects",
        "sentence": sentence,
        "chance": round(100 * float(statistics.chance_scores(rows["label"])[-1]), 1),
        "scores": [
            [name, uf1[name], *(100 * statistics.intervals(counts[name])[-1]).tolist()] for name in shown
        ],
    }


class Answer:
    """A page's answer to its question. `mer report` puts it under the title.

    Give it one or more sentences that you have computed. They are shown as plain text.
    """

    def __init__(self, *sentences: str) -> None:
        if not all(isinstance(each, str) for each in sentences):
            raise UserError("give an Answer each sentence as text. For a list, write Answer(*sentences)")
        self.sentences = list(sentences)

    @classmethod
    def of_gaps(cls, results: pd.DataFrame, against: str) -> Answer:
        """Say for each dataset which variants differ detectably from one, as `score_table` tests them."""
        sentences = []
        for data, variants, name in runs_with(results, against):
            gaps, counts = gaps_from(variants, name), tallies(variants)
            clear = gaps[gaps["p"] < statistics.LEVEL]["uf1_gap"]
            found = [
                f"“{other}” is {abs(gap):.1f} {'higher' if gap > 0 else 'lower'}"
                for other, gap in clear.items()
            ]
            if gaps.empty:
                verdict = "There is no variant to compare it with."
            elif not any(map(statistics.is_above_chance, counts.values())):
                verdict = "No variant is detectably above chance, so their order means nothing."
            elif not found:
                verdict = "No other variant differs from it detectably."
            else:
                verdict = _with_and(found) + (
                    "; no other gap is detectable." if len(clear) < len(gaps) else "."
                )
            sentences.append(
                f"{data}: “{name}” scores UF1 {100 * mean_scores(counts[name])[-1]:.1f}. {verdict}"
            )
        return cls(*sentences)

    @classmethod
    def of_scores(cls, results: pd.DataFrame, beside: str | None = None) -> Answer:
        """Give for each dataset the highest UF1, with its interval and chance. Oracles do not count.

        The variant `beside` gets its UF1 named too, wherever it ran.
        """
        sentences = []
        for each in Headline(results, always=list(results["variant"].unique())).summaries:
            (name, uf1, low, high), *others = each["scores"]
            score = f"UF1 {uf1} (95% interval {low:.0f} to {high:.0f}; chance is {each['chance']})"
            ties = [other for other, its_uf1, *_ in others if its_uf1 == uf1]
            tie = f" It shares that score with {_with_and(ties)}." if ties else ""
            own = [f" {other} scores {its_uf1}." for other, its_uf1, *_ in others if other == beside]
            verb = "has the highest score," if others else "scores"
            sentences.append(f"{each['data']}: {name} {verb} {score}.{tie}{''.join(own)}")
        return cls(*sentences or ["Every variant is an oracle, so none is ranked."])

    def __repr__(self) -> str:
        return "\n".join(self.sentences)

    def _repr_html_(self) -> str:
        return render("answer.html", sentences=self.sentences)
