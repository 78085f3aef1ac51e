"""Saved runs: writing a run's folder, and reading runs and other tools' predictions as one set of results."""

import json
import math
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mer_core.errors import UserError, unknown
from mer_core.lab.data.catalogue import SYNTHETIC, dataset_title
from mer_core.lab.data.dataset import Dataset, brief_mark
from mer_core.lab.data.entries import parse_yes
from mer_core.lab.data.names import (
    as_values,
    class_name,
    is_blank,
    loose,
    parse_number,
    plain,
    without_decimals,
)
from mer_core.lab.data.people import identify, person_key
from mer_core.lab.data.sheets import ANNOTATIONS, read_sheets, refuse_slips
from mer_core.lab.files import require_ours, write_atomically
from mer_core.lab.report.published import benchmark_in
from mer_core.lab.report.tables import csv_bytes, csv_text
from mer_core.lab.results import DEFAULT_FACTS, HELD_OUT, RUN, scores
from mer_core.lab.run.store import FORMAT
from mer_core.lab.selection import Best
from mer_core.methods.base import Method
from mer_core.methods.baselines import AuOnly
from mer_core.metrics import METRICS, tally
from mer_core.statistics import intervals, is_above_chance, seed_spread

_MARKS = {
    "predictions.csv": b"dataset,subject,clip,seed,label,predicted,p_",
    "metrics.json": b'"seed_spread"',
    "training.csv": b"fold,seed,epoch,loss,accuracy,variant",
}


def require_run_folder(folder: Path) -> None:
    for name, mark in _MARKS.items():
        require_ours(folder / name, mark)


def saved_facts(predictions: Path) -> dict[str, Any]:
    """Return what our metrics.json says of the predictions beside it. Another tool's says nothing."""
    file = predictions.with_name("metrics.json")
    if predictions.name != "predictions.csv" or not file.is_file():
        return {}
    if _MARKS[file.name] not in (content := file.read_bytes()):
        return {}
    try:
        record = json.loads(content)
        facts = {name: record[name] for name in ("data", "synthetic", "incomplete", "oracle")}
        return facts | {"held_out": record["hold_out"]}
    except ValueError, KeyError, TypeError:
        raise UserError(f"{file} is damaged: remove it, or evaluate again") from None


def _record(rows: pd.DataFrame, method: Method | Best, dataset: Dataset) -> dict[str, Any]:
    counts, facts = tally(rows), rows.iloc[0]
    spread = seed_spread(counts)
    chosen = rows[rows["chosen"] != ""].drop_duplicates(["dataset", "subject", "seed"])
    return {
        "format": FORMAT,
        "clips": len(dataset),
        **scores(rows),
        "intervals": dict(zip(METRICS, intervals(counts).tolist(), strict=True)),
        "seed_spread": None if spread is None else dict(zip(METRICS, spread.tolist(), strict=True)),
        "above_chance": is_above_chance(counts),
        "by_dataset": {name: scores(own) for name, own in rows.groupby("dataset")},
        "subjects": len(dataset.subjects),
        "seeds": rows["seed"].nunique(),
        "data": dataset.title,
        "sources": {source.name: str(source) for source in dataset.sources},
        "synthetic": dataset.synthetic,
        "incomplete": dataset.incomplete,
        "hold_out": facts["held_out"],
        "folds": int(facts["folds"]),
        "brief": float(facts["brief"]),
        "trained_on": facts["trained_on"],
        "training_people": int(facts["training_people"]),
        "method": facts["variant"],
        "oracle": method.oracle,
        "settings": method.model_dump(mode="json", fallback=repr),
        "chosen": chosen[["dataset", "subject", "seed", "chosen"]].to_dict("records"),
    }


def write_run(results: pd.DataFrame, method: Method | Best, dataset: Dataset, folder: Path) -> None:
    """`results` holds the method's rows, and then its control's if it has one."""
    rows, *control = (own for _, own in results.groupby("variant", sort=False))
    record = _record(rows, method, dataset)
    if control:
        record["control"] = _record(control[0], AuOnly(), dataset)
    require_run_folder(folder)
    write_atomically(folder / "predictions.csv", csv_bytes(csv_text(rows.dropna(axis=1, how="all"))))
    write_atomically(folder / "metrics.json", json.dumps(record, indent=2).encode())
    if len(curves := results.attrs["notes"].curves[0]):
        write_atomically(folder / "training.csv", csv_bytes(csv_text(curves)))
    else:
        (folder / "training.csv").unlink(missing_ok=True)


_REQUIRED = ("subject", "clip", "label", "predicted")
_CLIP = ["dataset", "subject", "clip"]
_DATA = ["data", "protocol"]  # the runs that share them are on the same clips
_CLASS_COLUMNS = ("label", "predicted", "majority")
_COLUMNS = {
    **{name: (name,) for name in [*DEFAULT_FACTS, "fold", "epoch", "digest", "chosen", "majority"]},
    "subject": ANNOTATIONS["subject"],
    "clip": ("clip", "filename", "video"),
    "label": ("label", "truth", "y_true", "gt", "target"),
    "predicted": ("predicted", "prediction", "pred", "y_pred"),
    "held_out": ("held_out", "hold_out"),
}
_TYPED_BY_HAND = ("dataset", "seed", "variant", "held_out", "folds", "brief")


def read_runs(paths: str | Path | Sequence[str | Path]) -> pd.DataFrame:
    """Read saved results and other tools' predictions of the same clips as results.

    Parameters
    ----------
    paths : path, or list of paths
        Each is a folder from `mer evaluate --out`, results saved by `to_csv`, or a table with the columns
        subject, clip, label and predicted. A folder gives its name to its variant. So does a file that names
        no variant, or that holds one variant and is read beside others.
    """
    files = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not files:
        raise UserError("give at least one run")
    names = [_name_of(file) for file in files]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two runs are called {twice[0]}: rename one")
    tables = {name: _read(file) for name, file in zip(names, files, strict=True)}
    for file, (name, table) in zip(files, tables.items(), strict=True):
        if table["variant"].nunique() == 1 and (len(files) > 1 or file.is_dir()):
            table["variant"] = name
        table["variant"] = table["variant"].replace("", name)
    variants = [variant for table in tables.values() for variant in table["variant"].unique()]
    for name, table in tables.items():
        clashes = {each: f"{name}: {each}" for each in variants if variants.count(each) > 1 and each != name}
        table["variant"] = table["variant"].replace(clashes)
    return _joined(tables).drop(columns="basis")


def _name_of(path: Path) -> str:
    if path.name == "predictions.csv":
        path = path.parent
    return path.resolve().name if path.is_dir() else path.stem


def _read(path: Path) -> pd.DataFrame:
    """Return a file's rows with every name as it is written, and with all the facts of a run."""
    file = path / "predictions.csv" if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"{file} does not exist")
    sheet, *others = read_sheets(file, _COLUMNS, _REQUIRED, max_bytes=500_000_000, as_written=True)
    if others:
        raise UserError(f"{file} has predictions in both '{sheet.tab}' and '{others[0].tab}': keep one tab")
    refuse_slips(str(file), {name: _COLUMNS[name] for name in _TYPED_BY_HAND}, sheet.used, sheet.unused)
    places = sorted((sheet.used | sheet.unused).items(), key=lambda pair: pair[1])
    table = pd.DataFrame({name: sheet.column(place) for name, place in places}, list(sheet.rows))
    if table.empty:
        raise UserError(f"{file} has no rows")
    for title in sheet.unused.keys() - sheet.used.keys():
        table[title] = as_values(table[title].tolist())
    for name, fact in (dict.fromkeys(DEFAULT_FACTS, "") | saved_facts(file)).items():
        if name not in table:
            table[name] = None if name == "benchmark" else str(fact)  # the clips will tell the benchmark

    # A row without its dataset, seed or run, among rows with one, could belong to any of them.
    in_use = [name for name in ("dataset", "seed", "variant", "data") if table[name].any()]
    for column in [*_REQUIRED, *in_use]:
        if len(gaps := table.index[table[column] == ""]):
            raise UserError(f"{file}, line {gaps[0]}, has nothing under {column}")

    for column, parse in _PARSERS.items():
        if column in table:
            table[column] = _parsed(table[column], parse, file)
    if "majority" in table:
        table["majority"] = table["majority"].replace("", None)  # only some runs may have one
    table["held_out"] = table["held_out"].where(table["folds"] == 0, "group")
    groups = table[table["held_out"] == "group"]
    if len(groups) and ("fold" not in groups or groups["fold"].isna().any() or not groups["folds"].all()):
        raise UserError(f"{file} held out groups: give each row its fold, and their number under folds")

    table["synthetic"] |= table["dataset"].str.endswith(SYNTHETIC)
    datasets = table["dataset"].str.removesuffix(SYNTHETIC).tolist()
    people, findings = identify("", datasets, table["subject"].tolist())
    table[["dataset", "subject"]] = people
    for finding in findings:
        print(f"{file}: {str(finding).removeprefix(': ')}", file=sys.stderr)
    table = _with_classes_spelt_alike(table)
    for _, rows in table.groupby(RUN):
        variant = rows["variant"].iloc[0]
        _check_run(rows, f"{file}'s {variant}" if variant else str(file))
    return table


def _with_classes_spelt_alike(table: pd.DataFrame) -> pd.DataFrame:
    """Spell the predictions, and the titles of the probabilities, as each run spells its true classes."""
    for _, rows in table.groupby(_DATA):
        spellings: dict[str, str] = {}
        for column in (name for name in _CLASS_COLUMNS if name in table):
            own = {
                text: spellings.setdefault(_class_key(text), text) for text in rows[column].dropna().unique()
            }
            table.loc[rows.index, column] = rows[column].map(own)
    proper = {
        _class_key(label): f"p_{label}" for label in table["label"].unique() if f"p_{label}" not in table
    }
    titles = [title for title in table if plain(title)[:2] in ("p_", "p ")]
    return table.rename(columns={title: proper.pop(_class_key(title[2:]), title) for title in titles})


def _parsed(column: pd.Series, parse: Callable[[str, str], Any], file: Path) -> pd.Series:
    values = {}
    for line, cell in column.drop_duplicates().items():
        try:
            values[cell] = DEFAULT_FACTS.get(column.name) if is_blank(cell) else parse(cell, column.name)
        except UserError as error:
            raise UserError(f"{file}, line {line}: {error}") from None
    return column.map(values)


def _number_or_name(cell: str, column: str) -> int | str:
    return int(parse_number(cell)) if parse_number(cell).is_integer() else cell


def _seconds(cell: str, column: str) -> float:
    if not 0 <= (number := parse_number(cell)) < math.inf:
        raise UserError(f"'{cell}' under {column} is not a number of seconds")
    return number


def _count(cell: str, column: str) -> int:
    if not (number := parse_number(cell)).is_integer() or number < 0:
        raise UserError(f"'{cell}' under {column} is not a whole number")
    return int(number)


def _held_out(cell: str, column: str) -> str:
    if plain(cell) not in HELD_OUT:
        raise UserError(unknown(column, cell, HELD_OUT))
    return plain(cell)


_PARSERS: dict[str, Callable[[str, str], Any]] = {
    **{name: parse_yes for name, default in DEFAULT_FACTS.items() if isinstance(default, bool)},
    **dict.fromkeys(["seed", "fold", "epoch"], _number_or_name),
    "folds": _count,
    "training_people": _count,
    "brief": _seconds,
    "held_out": _held_out,
}


def _class_key(text: str) -> str:
    return without_decimals(class_name(text))


def _listed(ids: Collection[str]) -> str:
    more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
    return ", ".join(sorted(ids)[:3]) + more


def _ids(rows: pd.DataFrame) -> pd.Series:
    return (rows["dataset"] + "/" + rows["subject"] + "/" + rows["clip"]).str.removeprefix("/")


def _check_run(rows: pd.DataFrame, name: str) -> None:
    """Every seed must predict every clip once, and give it the same true class."""
    ids = _ids(rows)
    if len(twice := set(ids[rows.filter([*_CLIP, "seed", "epoch"]).duplicated()])):
        raise UserError(f"{name} predicts {_listed(twice)} twice in one seed: name each run under variant")
    for seed, own in ids.groupby(rows["seed"]):
        if lacking := set(ids) - set(own):
            raise UserError(f"{name}: seed {seed} has {own.nunique()} clips, and lacks {_listed(lacking)}")
    if len(disputed := set(ids[rows.groupby(ids)["label"].transform("nunique") > 1])):
        raise UserError(f"{name} gives {_listed(disputed)} different true labels")


def _joined(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Put all tables into the terms of the one that knows most about the data."""
    other = max(tables, key=lambda name: (tables[name]["dataset"].any(), tables[name].groupby(_DATA).ngroups))
    tables[other]["basis"] = tables[other].groupby(_DATA, sort=False).ngroup()
    bases = [rows.drop_duplicates(_CLIP) for _, rows in tables[other].groupby("basis")]
    parts = []
    for name, table in tables.items():
        if name == other:
            parts.append(table)
            continue
        for _, rows in table.groupby([*_DATA, "variant"], sort=False):
            parts.append(_on_its_basis(rows, bases, name, other))
    results = pd.concat(parts, ignore_index=True)
    for _, rows in results.groupby("basis"):
        if len(tables) > 1:  # what one run knows about the clips holds for all
            for fact in ("synthetic", "incomplete"):
                results.loc[rows.index, fact] = rows[fact].any()
            results.loc[rows.index, "protocol"] = " / ".join(filter(None, rows["protocol"].unique()))
        results.loc[rows.index, "data"] = _title(rows)
        benchmark = benchmark_in(rows.drop_duplicates(_CLIP))
        results.loc[rows.index, "benchmark"] = rows["benchmark"].fillna(benchmark)
    return results


def _title(rows: pd.DataFrame) -> str:
    """Return one name for the data of runs on the same clips. A cut that not all share marks its own run."""
    named = rows[rows["data"] != ""].drop_duplicates(["data", "brief"])
    titles = list(named["data"])
    if rows["brief"].nunique() > 1:
        titles = [row.data.replace(f", {brief_mark(row.brief)}", "") for row in named.itertuples()]
    sources = " + ".join(map(dataset_title, rows["dataset"].unique()))
    return " / ".join(dict.fromkeys(titles)) or sources or "all clips"


def _on_its_basis(rows: pd.DataFrame, bases: Sequence[pd.DataFrame], name: str, other: str) -> pd.DataFrame:
    """Return a run in the terms of the basis that has its clips. A basis has a row for each clip."""
    first = rows.iloc[0]

    def likeness(basis: pd.DataFrame) -> tuple[bool, bool]:
        return basis["data"].iloc[0] == first["data"], basis["brief"].iloc[0] == first["brief"]

    fitting, refusals = [], []
    for basis in sorted(bases, key=likeness, reverse=True):
        try:
            fitting.append((likeness(basis), _aligned(rows, basis, name, other)))
        except UserError as error:
            refusals.append(error)
    if not fitting:
        raise refusals[0]
    if len(fitting) > 1 and fitting[0][0] == fitting[1][0]:
        titles = [repr(basis["data"].iloc[0]) for basis in bases]
        raise UserError(
            f"{name} fits several runs of {other}: name its own under data, from {_listed(titles)}"
        )
    return fitting[0][1]


def _keys(rows: pd.DataFrame, basis: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return what identifies a clip in both: its content if they tell it, as a notebook renames clips."""
    if "digest" in rows and "digest" in basis:
        digests = sorted(rows.drop_duplicates(_CLIP)["digest"])
        if basis["digest"].is_unique and digests == sorted(basis["digest"]):
            return rows["digest"], basis["digest"]
    has_datasets = rows["dataset"].any()

    def key(row: pd.Series) -> str:
        dataset, subject = person_key(row["dataset"], row["subject"])
        return "/".join([dataset if has_datasets else "", subject, loose(without_decimals(row["clip"]))])

    return rows[_CLIP].apply(key, axis=1), basis[_CLIP].apply(key, axis=1)


def _aligned(rows: pd.DataFrame, basis: pd.DataFrame, name: str, other: str) -> pd.DataFrame:
    """Put a run into the terms of a basis. A paired test needs the very same clips and classes."""
    own, theirs = _keys(rows, basis)
    extra, lacking = set(_ids(rows)[~own.isin(theirs)]), set(_ids(basis)[~theirs.isin(own)])
    if extra or lacking:
        lines = [f"{name} and {other} must hold the same clips."]
        lines += [f"Only {who} has {_listed(ids)}." for who, ids in [(name, extra), (other, lacking)] if ids]
        if any(_ids(each).str.contains(r"/P\d+/clip\d+$").all() for each in (rows, basis)):
            lines.append("A notebook gives clips neutral ids: for the real ones, set show_names.")
        raise UserError("\n  ".join(lines))
    if len(twice := set(_ids(basis)[theirs.duplicated(keep=False)])):
        raise UserError(f"{name} cannot tell {_listed(twice)} apart: give it a column dataset")
    matched = basis.set_axis(theirs).loc[own].set_axis(rows.index)

    # Another tool may number its classes. Else they must have the same names, or names of their own.
    classes = dict(matched["label"].groupby(rows["label"]).agg(lambda labels: labels.mode()[0]))
    by_key = {_class_key(label): label for label in basis["label"]}
    classes |= {
        label: by_key[key] for label in classes if (key := _class_key(label)) in by_key and not key.isdigit()
    }
    differing = rows["label"].map(classes) != matched["label"]
    if differing.any() or len(set(classes.values())) < len(classes):
        which = _listed(set(_ids(matched)[differing])) or f"{_listed(classes)} against {_listed(by_key)}"
        raise UserError(f"{name} and {other} give the same clips different true labels: {which}")
    if strangers := sorted(set(rows["predicted"]) - classes.keys()):
        raise UserError(
            f"{name} predicts an {unknown('class', strangers[0], classes)}\n"
            "Spell the classes alike in both columns"
        )
    people = pd.concat(
        [rows[["dataset", "subject"]], matched[["dataset", "subject"]]], axis=1
    ).drop_duplicates()
    if rows["dataset"].any() and not len(people) == len(_people(rows)) == len(_people(basis)):
        raise UserError(
            f"{name} and {other} deal the same clips to other subjects: "
            f"{_listed(_people(rows))} against {_listed(_people(basis))}"
        )
    renamed = {column: rows[column].map(classes) for column in _CLASS_COLUMNS if column in rows}
    aligned = rows.assign(**renamed, **matched[[*_CLIP, "basis"]])
    aligned = aligned.dropna(axis=1, how="all")  # such as the probabilities of another run's classes
    return aligned.rename(columns={f"p_{old}": f"p_{new}" for old, new in classes.items()})


def _people(rows: pd.DataFrame) -> set[str]:
    return set(rows["dataset"] + "/" + rows["subject"])
