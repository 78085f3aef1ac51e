"""The field's usual table: the whole composite and its parts across, and UF1 and UAR under each."""

import pandas as pd

from mer_core.data.catalogue import CATALOGUE, dataset_title
from mer_core.data.dataset import COMPOSITE
from mer_core.errors import UserError
from mer_core.grouping import split_runs, with_facts
from mer_core.metrics import METRICS, mean_scores, tally
from mer_core.report.published import (
    LEAKED,
    WHOLE,
    Reported,
    about,
    choices_note,
    notes_on,
    reported_for,
    why_apart,
)
from mer_core.report.score_tables import (
    AT_CHANCE,
    AT_CHANCE_NOTE,
    NOT_MEASURED,
    held_out_alike,
    reported_table,
)
from mer_core.report.tables import Table, Tables, numbered
from mer_core.statistics import is_above_chance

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

    Returns
    -------
    Tables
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
        tables.append(_table(numbered(number, data), variants, shown, own_label))
    if len(apart := theirs.drop(index=list(placed))):
        tables.append(reported_table(apart, reasons or [NOT_MEASURED], number))
    return tables


def _table(data: str, variants: dict[str, pd.DataFrame], reported: pd.DataFrame, label: str) -> Table:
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
