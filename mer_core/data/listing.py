"""From one path that a user gives to the clips that it lists."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from mer_core.data.catalogue import CATALOGUE, dataset_name, read_description
from mer_core.data.described import datasets_in, list_described, read_coding_sheet
from mer_core.data.entries import Listing
from mer_core.data.flow_folder import list_flow_folder, read_flow_sheet
from mer_core.data.layouts import FLOW_FOLDER, explore, recognise
from mer_core.data.people import subject_name
from mer_core.data.precomputed import list_precomputed
from mer_core.data.sheets import NoHeader, is_sheet
from mer_core.data.table import list_table, read_table
from mer_core.errors import UserError, unknown

DESCRIPTION_FILE = "dataset.yaml"
_OTHER_SHEETS = (
    f"For a sheet with other columns, or without paths, describe the dataset in a {DESCRIPTION_FILE}, "
    "as docs/datasets.md shows"
)


def list_path(path: Path, sheets: Sequence[Path], fps: float | None, taken: Collection[str]) -> list[Listing]:
    """Return a listing for each dataset at this path. `taken` holds the names of those listed before."""
    if (path / DESCRIPTION_FILE).is_file():
        path = path / DESCRIPTION_FILE
    if path.suffix.lower() in (".yaml", ".yml"):
        return [_list_own_description(path, sheets, fps, taken)]
    if path.name.lower() == FLOW_FOLDER:
        return [list_flow_folder(path, [], sheets)]
    if path.is_dir():
        tree = explore(path)
        listings = [
            list_described(name, CATALOGUE[name], folders, tree.sheets, sheets, fps)
            for name, folders in datasets_in(tree, sheets).items()
        ]
        listings += [list_flow_folder(folder, tree.sheets, sheets) for folder in tree.flow_folders]
        if listings:
            return listings
        path = _only_table(path)
    if path.suffix.lower() == ".npz":
        return [list_precomputed(path, _unused(path.stem, taken))]
    if not is_sheet(path.name):
        raise UserError(f"{path.name} is not a dataset folder, a table of clips (csv, xlsx, xls) or an .npz")
    try:
        return _list_coding_sheet(path, fps) or [list_table(path, _unused(path.stem, taken))]
    except NoHeader as error:
        raise UserError(f"{error}\n{_OTHER_SHEETS}") from None


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:  # two tables called clips.csv are two datasets
        name += "+"
    return name


def _list_own_description(
    file: Path, sheets: Sequence[Path], fps: float | None, taken: Collection[str]
) -> Listing:
    description = read_description(file)
    name = _unused(description.title.replace("/", "-"), taken)
    tree = explore(file.parent, {name: description})
    if not tree.folders:
        raise UserError(f"no folder or video under {file.parent} matches the paths in {file.name}")
    # A licence comes with the footage, whatever the file calls it. Of lookalikes, the first one wins.
    folders = tree.folders[name]
    known = {dataset_name(description.title), dataset_name(file.parent.name)}
    known |= {next(iter(recognise(folder.path)), None) for folder in folders}
    terms = [CATALOGUE[each] for each in CATALOGUE if each in known]
    listing = list_described(name, description.under_terms_of(terms), folders, tree.sheets, sheets, fps)
    subjects = {entry.clip.subject for entry in listing.entries}
    for subject in (subject_name(description, text) for text in description.barred):
        if subject not in subjects and not subject.isdigit():  # a licence may list numbers without clips
            raise UserError(f"{file}: barred has an {unknown('subject', subject, subjects)}")
    return listing


def _list_coding_sheet(path: Path, fps: float | None) -> list[Listing]:
    """Return the datasets beside a coding sheet, or none if it is a table of the user's own clips."""
    with suppress(UserError):
        if any((path.parent / row.get("path", "?")).exists() for row in read_table(path).rows.values()):
            return []
    if read_flow_sheet(path):
        if not (folders := explore(path.parent).flow_folders):
            raise UserError(f"{path.name} lists flow images, but no folder {FLOW_FOLDER} lies beside it")
        return [list_flow_folder(folder, [], [path]) for folder in folders]
    fitting = []
    for name, description in CATALOGUE.items():
        with suppress(UserError):
            if description.paths and description.has_sheet and read_coding_sheet(path, description):
                fitting.append(name)
    if not fitting:
        return []
    datasets = datasets_in(explore(path.parent), [path])
    if present := [name for name in datasets if name in fitting]:
        return [list_described(name, CATALOGUE[name], datasets[name], [], [path], fps) for name in present]
    if any("clip" in CATALOGUE[name].names for name in fitting):
        raise UserError(
            f"{path.name} is a coding sheet with no frames beside it: give their folder, and this as --sheet"
        )
    return []


def _only_table(folder: Path) -> Path:
    tables, refusals = [], []
    for file in sorted(folder.iterdir()):
        try:
            if is_sheet(file.name) and read_table(file):
                tables.append(file)
        except NoHeader as error:
            refusals.append(str(error))
        except UserError as error:  # it may well be the table, so its cause comes first
            refusals.insert(0, str(error))
    if len(tables) > 1:
        raise UserError(f"{tables[0]} and {tables[1]} both list clips: give the one that you mean")
    if tables:
        return tables[0]
    if refusals:
        raise UserError("\n  ".join([f"no table in {folder} can be used:", *refusals[:5], _OTHER_SHEETS]))
    raise UserError(
        f"no dataset was found in {folder}. Expected are clip folders such as sub01/EP02_01f (CASME II), "
        "s1/micro/negative/s1_ne_01 (SMIC) or 006/006_1_2 (SAMM), or videos such as 1_dg_1.avi (PEDFE), "
        "unpacked; CausalNet's folder of flow; a table with the columns path, "
        f"subject and label; or a {DESCRIPTION_FILE} that describes the folders, as docs/datasets.md shows"
    )
