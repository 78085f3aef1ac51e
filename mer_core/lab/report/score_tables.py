"""Scores with their uncertainty and their floor, and the reported figures beside them or apart."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from mer_core import statistics
from mer_core.clips import Clip
from mer_core.errors import UserError, unknown
from mer_core.lab.data.catalogue import CATALOGUE, dataset_title
from mer_core.lab.data.dataset import COMPOSITE, Dataset
from mer_core.lab.data.names import plain
from mer_core.lab.report.published import (
    LEAKED,
    WHOLE,
    Reported,
    about,
    choices_note,
    notes_on,
    part_title,
    reported_for,
    why_apart,
)
from mer_core.lab.report.tables import Table, Tables, numbered
from mer_core.lab.results import RUN, split_runs, with_facts
from mer_core.metrics import METRICS, classes_of, confusion, mean_scores, people_in, tally
from mer_core.statistics import is_above_chance

AT_CHANCE = "†"
AT_CHANCE_NOTE = f"{AT_CHANCE} Not detectably above chance."
NOT_MEASURED = "no table here is of their clips"
_MOST_GROUPS = 50
Grouping = str | Callable[[Clip], object]
Variants = Mapping[str, pd.DataFrame]  # one dataset's runs by name


def _before_splitting(results: pd.DataFrame) -> pd.DataFrame:
    """Note each row's majority class, which a part of its run could not tell."""
    results = with_facts(results)
    majority = pd.concat(statistics.majority_class(rows) for _, rows in results.groupby(RUN))
    return results.assign(
        majority=results["majority"].fillna(majority) if "majority" in results else majority
    )


def by_source(results: pd.DataFrame) -> pd.DataFrame:
    """Return results followed by each composite's rows again, under the dataset that each clip came from."""
    results = _before_splitting(results)
    parts = results[results.groupby("data")["dataset"].transform("nunique") > 1].sort_values(
        "dataset", kind="stable"
    )
    titles = [
        f"{dataset_title(name)} clips of: {whole}"
        for name, whole in zip(parts["dataset"], parts["data"], strict=True)
    ]
    benchmarks = (parts["dataset"] + "/megc").where(parts["benchmark"] == f"{WHOLE}/megc", "")
    return pd.concat([results, parts.assign(data=titles, benchmark=benchmarks)], ignore_index=True)


def groups_of(datasets: Iterable[Dataset], by: Grouping) -> dict[tuple[str, str], str]:
    """Return the name of each clip's group, by the title of its dataset and its id."""
    groups, spellings = {}, dict[str, str]()
    for dataset in datasets:
        for clip in dataset:
            value = clip.columns[by] if isinstance(by, str) else by(clip)
            text = f"{value:.15g}" if isinstance(value, float) else str(value)
            text = "empty" if value is None or text == "nan" else text
            text = spellings.setdefault(plain(text), text)  # Posed and posed are one group
            groups[dataset.title, clip.id] = f"{by}: {text}" if isinstance(by, str) else text
    if len(spellings) > _MOST_GROUPS:
        raise UserError(
            f"that makes {len(spellings)} groups, past the limit of {_MOST_GROUPS}: "
            "give `by_group` a function that joins values into ranges"
        )
    return groups


def by_group(results: pd.DataFrame, data: Dataset | Iterable[Dataset], by: Grouping) -> pd.DataFrame:
    """Return results taken apart by a column of the sheet, so that each group gets a table of its own.

    Parameters
    ----------
    data : Dataset, or a list of them
        Those that were evaluated.
    by : str, or function of a Clip
        A column's title, or a function that names a clip's group. A clip without one goes under "empty".

    Returns
    -------
    DataFrame
        The same rows. Each has its `group`, which also ends its `data`.
    """
    results, groups = _before_splitting(results), groups_of([data] if isinstance(data, Dataset) else data, by)
    ids = results["dataset"] + "/" + results["subject"] + "/" + results["clip"]
    group = pd.Series(map(groups.get, zip(results["data"], ids, strict=True)))
    if len(strangers := results["data"][group.isna()]):
        raise UserError(f"the results hold clips of {strangers.iloc[0]} that the given data lacks")
    parts = results.assign(group=group, data=results["data"] + ", " + group, benchmark="")
    return parts.sort_values("group", kind="stable", ignore_index=True)


def tallies(variants: Variants) -> dict[str, np.ndarray]:
    classes = sorted({name for rows in variants.values() for name in classes_of(rows)})
    return {name: tally(rows, classes) for name, rows in variants.items()}


def _figures(counts: np.ndarray) -> dict[str, float]:
    """Return one run's scores in percent, each with its interval and its spread over seeds."""
    figures: dict[str, float] = {}
    spreads = statistics.seed_spread(counts)
    for at, (metric, mean, (low, high)) in enumerate(
        zip(METRICS, mean_scores(counts), statistics.intervals(counts), strict=True)
    ):
        figures |= {metric: 100 * mean, f"{metric}_low": 100 * low, f"{metric}_high": 100 * high}
        if spreads is not None:
            figures[f"{metric}_sd"] = 100 * spreads[at]
    return figures


def score_intervals(results: pd.DataFrame) -> pd.DataFrame:
    """Return each run's scores and their 95% intervals as plain numbers in percent, ready to plot.

    Returns
    -------
    DataFrame
        Its columns are data, variant, above_chance, and for each metric such as uf1, uf1_low and uf1_high.
    """
    return pd.DataFrame(
        {
            "data": data,
            "variant": name,
            **_figures(counts),
            "above_chance": statistics.is_above_chance(counts),
        }
        for data, variants in split_runs(results).items()
        for name, counts in tallies(variants).items()
    )


def clips_in(rows: pd.DataFrame) -> frozenset[tuple]:
    return frozenset(rows.filter(["dataset", "subject", "clip", "label"]).itertuples(index=False))


def held_out_alike(runs: Iterable[pd.DataFrame]) -> bool:
    """Return whether these runs held out the same things, as far as is known."""
    return len({(rows["held_out"].iloc[0], rows["folds"].iloc[0]) for rows in runs} - {("", 0)}) < 2


def can_be_paired(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    return held_out_alike([first, second]) and clips_in(first) == clips_in(second)


def gaps_from(variants: Variants, against: str) -> pd.DataFrame:
    """Test every run against one, if the two can be paired. Intervals and p allow for the number of runs.

    The correction is the same whichever run is chosen, so a table and a headline agree on every pair.
    """
    counts = tallies(variants)
    gaps = {
        name: statistics.gap(counts[name], counts[against])
        for name in variants
        if name != against and can_be_paired(variants[name], variants[against])
    }
    tests = len(gaps)
    rows = [(100 * gap.value, 100 * gap.margin(tests), gap.p(tests)) for gap in gaps.values()]
    return pd.DataFrame(rows, list(gaps), ["uf1_gap", "uf1_gap_margin", "p"], dtype=float)


def runs_with(results: pd.DataFrame, against: str) -> list[tuple[str, Variants, str]]:
    """Return each dataset's title and runs, and the name that one variant has there. Others are left out."""
    found: list[tuple[str, Variants, str]] = []
    for data, variants in split_runs(results).items():
        names = [name for name, rows in variants.items() if against in (name, rows["variant"].iloc[0])]
        if names:
            found.append((data, variants, against if against in names else names[0]))
    if not found:
        raise UserError(f"against: {unknown('variant', against, set(with_facts(results)['variant']))}")
    return found


def _tests(variants: Variants, against: str) -> tuple[pd.DataFrame, str]:
    """Return the gaps from one run, and a sentence on what they show."""
    table, subjects = gaps_from(variants, against), len(people_in(variants[against]))
    if subjects < 2:
        return table[:0], "One subject cannot show any difference."
    sentences = [_verdict(table, against, subjects)] if len(table) else []
    for name in variants:
        if name != against and name not in table.index:
            sentences.append(
                f"“{name}” is not tested against “{against}”, "
                "because it held out other things or predicted other clips."
            )
    return table, " ".join(sentences)


def _verdict(gaps: pd.DataFrame, against: str, subjects: int) -> str:
    text = f"The gap is UF1 less that of “{against}”, ± half its 95% interval over {subjects} subjects. "
    if len(gaps) > 1:
        text += f"The interval and p are corrected for {len(gaps)} comparisons. "
    clear = gaps[gaps["p"] < statistics.LEVEL]
    found = [f"“{name}” is {'better' if gap > 0 else 'worse'}" for name, gap in clear["uf1_gap"].items()]
    if len(clear) < len(gaps):
        found.append(
            f"{'no other row' if found else 'No row'} differs detectably, which does not make them equal"
        )
    return f"{text}{'; '.join(found)}."


def _cells(figures: pd.Series) -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for metric, title in METRICS.items():
        text = f"{figures[metric]:.1f}"
        if metric == "uf1" and figures["above_chance"] is False:
            text += AT_CHANCE
        if pd.notna(figures[f"{metric}_low"]):
            text += f" ({figures[f'{metric}_low']:.0f}–{figures[f'{metric}_high']:.0f})"
        cells[title] = text
    if pd.notna(figures.get("uf1_sd")):
        cells["UF1 s.d. over seeds"] = f"{figures['uf1_sd']:.1f}"
    if pd.notna(figures.get("p")):
        cells["UF1 gap"] = f"{figures['uf1_gap']:+.1f} ±{figures['uf1_gap_margin']:.1f}"
        cells["p"] = "<0.001" if figures["p"] < 0.001 else f"{figures['p']:.3f}"
    return cells


def _measured(variants: Variants, against: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Return a row of figures for each run and for the two floors, and the sentences that go with them."""
    rows: dict[str, dict] = {
        name: _figures(counts) | {"above_chance": statistics.is_above_chance(counts)}
        for name, counts in tallies(variants).items()
    }
    notes = [] if all(row["above_chance"] for row in rows.values()) else [AT_CHANCE_NOTE]
    first = next(iter(variants.values()))
    floors = {
        "majority class": _figures(tally(statistics.majority_results(first))),
        "chance": dict(zip(METRICS, 100 * statistics.chance_scores(first["label"]), strict=True)),
    }
    for name, floor in floors.items():
        while name in rows:  # a run may have its name
            name += " (floor)"
        rows[name] = floor
    figures = pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows))
    names = {own["variant"].iloc[0]: name for name, own in reversed(list(variants.items()))}
    names |= {name: name for name in variants}
    if (named := [names[each] for each in against if each in names]) and len(variants) > 1:
        tests, sentence = _tests(variants, named[0])
        figures = figures.join(tests)
        notes.append(sentence)
    return figures, notes


def _sweep_note(figures: pd.DataFrame, variants: Variants) -> str:
    fixed = [name for name, rows in variants.items() if not rows.get("chosen", pd.Series()).any()]
    uf1 = figures.loc[fixed or list(variants), "uf1"].round(1)
    best = " and ".join(f"“{name}”" for name in uf1.index[uf1 == uf1.max()])
    warning = "To pick a row on these test folds makes its score optimistic."
    return f"The highest UF1 of a fixed row is that of {best}. {warning}"


def _caption(number: str, data: str, variants: Variants) -> str:
    first = next(iter(variants.values()))
    clips, seeds = (
        len(first) // first["seed"].nunique(),
        max(rows["seed"].nunique() for rows in variants.values()),
    )
    over_seeds = f"mean of {seeds} seeds" if seeds > 1 else "one seed"
    what = f"{clips:,} held-out clips in {first['label'].nunique()} classes"
    return numbered(number, f"{data}: percent of {what}, {over_seeds} (95% interval over subjects)")


def _reported_block(reported: pd.DataFrame, metrics: Iterable[str] = METRICS) -> pd.DataFrame:
    block = reported[list(metrics)].set_axis(list(reported["name"]))
    return block.dropna(axis=1, how="all").rename(columns=METRICS)


def reported_table(
    reported: pd.DataFrame,
    reasons: list[str],
    number: str,
    datasets: Sequence[str],
    metrics: Iterable[str] = METRICS,
) -> Table:
    """Return reported figures in a table of their own, with the measured tables' order of columns."""
    names = [
        name
        for name in dict.fromkeys([WHOLE, *datasets, *reported["dataset"]])
        if name in set(reported["dataset"])
    ]
    blocks = {
        f"Reported on {part_title(name)}": _reported_block(reported[reported["dataset"] == name], metrics)
        for name in names
    }
    why = f"These figures stand apart, because {' and '.join(dict.fromkeys(reasons))}." if reasons else ""
    caption = f"{number + ', as' if number else 'As'} reported, in percent. We did not measure these figures"
    return Table(pd.concat(blocks, axis=1), caption, f"{why} {notes_on(reported)}".strip())


def score_table(
    results: pd.DataFrame,
    reported: Reported = None,
    against: str | Sequence[str] | None = None,
    sweep: bool = False,
    number: str | Mapping[str, str] = "",
) -> Tables:
    """Make a table of scores for each dataset, with a row for each variant.

    Parameters
    ----------
    reported : str, path, DataFrame, or a list of them
        Published scores, as for `published`. They stand beside the measured ones only for the same clips,
        protocol and settings. Else they get a table of their own, which says why.
    against : str, or a list of them
        The variant against which every other is tested. Of a list, each dataset takes the first that it has.
    sweep : bool
        Whether to name the highest row, and warn against picking it.
    number : str or dict
        What the captions start with, such as "Table 3". A dict gives it by dataset.
    """
    results = with_facts(results)
    runs, theirs = split_runs(results), reported_for(results, reported)
    known = {
        each
        for own in runs.values()
        for name, rows in own.items()
        for each in (name, rows["variant"].iloc[0])
    }
    against = [against] if isinstance(against, str) else list(against or ())
    if against and known.isdisjoint(against):
        raise UserError(f"against: {unknown('variant', against[0], known)}")
    tables, reasons, placed = Tables(), [], set()
    for data, variants in runs.items():
        rows = pd.concat(variants.values())
        figures, notes = _measured(variants, against)
        if sweep:
            notes.append(_sweep_note(figures, variants))
        frame = pd.DataFrame(
            [_cells(row) for _, row in figures.astype(object).iterrows()], index=figures.index
        )
        own = about(rows, results, theirs)
        if rows["dataset"].nunique() > 1:  # its parts have their own tables, from `by_source`
            own = own[own["dataset"] == WHOLE]
        if reason := why_apart(rows, own if len(own) else theirs):
            reasons.append(reason)
        elif len(own):
            block = _reported_block(own).rename(
                {each["variant"].iloc[0]: name for name, each in variants.items()}
            )
            frame = pd.concat({"Measured": frame, "Reported": block}, axis=1)
            figures = pd.concat(
                [figures, block.rename(columns=lambda title: f"reported_{title.lower()}")], axis=1
            )
            notes += [notes_on(own), choices_note(variants)]
            placed.update(own.index)
        own_number = number if isinstance(number, str) else number.get(rows["dataset"].iloc[0], "")
        tables.append(
            Table(
                frame, _caption(own_number, data, variants), " ".join(filter(None, notes)), figures.round(4)
            )
        )
    if len(apart := theirs.drop(index=list(placed))):
        reasons = reasons or [NOT_MEASURED]
        tables.append(
            reported_table(
                apart,
                reasons,
                number if isinstance(number, str) else ", ".join(number.values()),
                list(results["dataset"].unique()),
            )
        )
    return tables


def class_table(results: pd.DataFrame) -> Tables:
    """Make a table of recall, precision and F1 by class for each variant on each dataset."""
    tables = Tables()
    for data, variants in split_runs(results).items():
        for name, rows in variants.items():
            counts = confusion(rows)
            hits, actual, predicted = np.diag(counts), counts.sum(axis=1), counts.sum(axis=0)
            columns = {
                "Clips": actual // rows["seed"].nunique(),
                "Recall": 100 * hits / actual,
                "Precision": 100 * hits / predicted,
                "F1": 200 * hits / (actual + predicted),
            }
            tables.append(Table(pd.DataFrame(columns), f"{data}: {name}, percent by class"))
    return tables


_SHOWN = ("uf1", "uar")


def paper_table(
    results: pd.DataFrame, reported: Reported = None, label: str = "tab:results", number: str = ""
) -> Tables:
    """Make the field's usual table: Full, SMIC, CASME II and SAMM across, and UF1 and UAR under each.

    Parameters
    ----------
    results : DataFrame
        Of a composite. Other source datasets get columns of their own.
    reported : str, path, DataFrame, or a list of them
        Published scores, as in `score_table`. A row with a `cite` key gets \\cite in LaTeX.
    label : str
        The LaTeX label.
    number : str
        What the captions start with, such as "Table 4".
    """
    results = with_facts(results)
    runs, theirs = split_runs(results), reported_for(results, reported)
    measured = set(results["dataset"]) - {""}
    if strangers := sorted(set(theirs["dataset"]) - {WHOLE, *measured, *CATALOGUE}):
        raise UserError(
            f"reported figures name the unknown datasets {', '.join(map(repr, strangers))}: "
            f"write {' or '.join(['Full', *sorted(map(dataset_title, measured))])}"
        )
    tables, reasons, placed = Tables(), [], set()
    for data, variants in runs.items():
        rows = pd.concat(variants.values())
        own = about(rows, results, theirs)
        if reason := why_apart(rows, own if len(own) else theirs):
            reasons.append(reason)
        shown = own[:0] if reason else own.dropna(subset=list(_SHOWN), how="all")
        if not reason and len(shown) < len(own):
            reasons.append("some have neither UF1 nor UAR")
        placed.update(shown.index)
        own_label = label if len(runs) == 1 or not label else f"{label}-{len(tables) + 1}"
        tables.append(_one_paper_table(numbered(number, data), variants, shown, own_label))
    if len(apart := theirs.drop(index=list(placed))):
        tables.append(
            reported_table(apart, reasons or [NOT_MEASURED], number, COMPOSITE, [*_SHOWN, "accuracy"])
        )
    return tables


def _one_paper_table(
    data: str, variants: dict[str, pd.DataFrame], reported: pd.DataFrame, label: str
) -> Table:
    sources = {name for rows in variants.values() for name in rows["dataset"]}
    ordered = [*(name for name in COMPOSITE if name in sources), *sorted(sources - set(COMPOSITE))]
    titles = {WHOLE: "Full"} | {
        name: dataset_title(name).removesuffix("-HS") for name in ordered if len(sources) > 1
    }

    figures: dict[str, dict[tuple[str, str], float]] = {}
    cites: dict[str, str] = {}
    at_chance, unfair = set(), set()
    for name, rows in variants.items():
        for part, title in titles.items():
            if len(own := rows if part == WHOLE else rows[rows["dataset"] == part]):
                found = dict(zip(METRICS, 100 * mean_scores(counts := tally(own)), strict=True))
                figures.setdefault(name, {}).update({(title, METRICS[each]): found[each] for each in _SHOWN})
                if not is_above_chance(counts):
                    at_chance.add((name, title))
        if rows["oracle"].any():
            unfair.add(name)
    for row in reported.itertuples():
        title, name = titles.get(row.dataset, "Full"), f"{row.name} (reported)"
        if name in variants:
            raise UserError(f"a run and a reported row are both called {name}: rename one")
        figures.setdefault(name, {}).update({(title, METRICS[each]): getattr(row, each) for each in _SHOWN})
        cites[name] = row.cite or cites.get(name, "")
        if row.epoch == LEAKED:
            unfair.add(name)

    columns = pd.MultiIndex.from_product([titles.values(), [METRICS[each] for each in _SHOWN]])
    numbers = pd.DataFrame(
        [[own.get(column) for column in columns] for own in figures.values()], list(figures), columns, float
    )
    rounded = numbers.round(1)
    best = rounded.drop(index=list(unfair)).max()
    bold = {
        (row, column)
        for row, name in enumerate(rounded.index)
        for column in range(len(columns))
        if name not in unfair and rounded.iloc[row, column] == best.iloc[column]
    }
    cells = numbers.map("{:.1f}".format, na_action="ignore").astype(object)
    for name, title in at_chance:
        cells.loc[name, (title, "UF1")] += AT_CHANCE

    notes = ["The highest figure of each column is bold, which does not mean that its lead is detectable."]
    if unfair:
        notes.append("Oracles, and rows whose epoch was picked on the test subject, are never bold.")
    if not held_out_alike(variants.values()):
        notes.append("The rows held out different things, so they cannot be compared.")
    if len(reported) and (choices := choices_note(variants)):
        notes.append(choices)
    if at_chance:
        notes.append(AT_CHANCE_NOTE)
    caption = f"{data}: percent of held-out clips, pooled over all folds"
    return Table(
        cells,
        caption,
        " ".join([*notes, notes_on(reported)]).strip(),
        numbers.round(4),
        label,
        frozenset(bold),
        cites,
    )
