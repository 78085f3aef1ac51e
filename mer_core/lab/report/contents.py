"""A report's folder: its index, the links between its pages, and its zip. Only listed files are touched."""

import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from mer_core.errors import UserError
from mer_core.lab.files import is_unedited, write_atomically
from mer_core.lab.notebooks import Notebook
from mer_core.lab.report.attachments import render
from mer_core.lab.report.pages import Page
from mer_core.lab.run import store
from mer_core.lab.run.keys import key_of

_LISTING = "contents.json"
_OUR_PATHS = re.compile(r"((executed|tables|figures|predictions)/)?[^/\\:]+\.(html|ipynb|csv|tex|pdf)")


@dataclass(frozen=True)
class PageSummary:
    title: str
    summary: str
    failed: bool = False
    skipped: str = ""  # why
    pending: bool = False  # its run has not ended
    paper: str = ""
    covers: dict[str, str] = field(default_factory=dict)  # each table or figure, and the data that it lacks
    headline: str = ""
    summaries: list[dict[str, Any]] = field(default_factory=list)
    ledgers: list[dict[str, Any]] = field(default_factory=list)
    answer: str = ""
    made: str = ""
    synthetic: bool | None = None  # where it is known, once the page is made
    files: list[str] = field(default_factory=list)

    @property
    def has_page(self) -> bool:
        return not (self.failed or self.skipped or self.pending)

    def paths(self, name: str) -> list[str]:
        """Return the files of the page of this name, within the report's folder."""
        pages = [f"{name}.html", f"executed/{name}.ipynb"] if self.has_page else []
        return sorted(filter(_OUR_PATHS.fullmatch, {*pages, *self.files}))


def _read_listing(folder: Path) -> tuple[str, dict[str, PageSummary]] | None:
    """Return the key of a folder's report and its pages, or None if the folder holds no report."""
    try:
        saved = json.loads((folder / _LISTING).read_bytes())
        return saved["key"], {name: PageSummary(**entry) for name, entry in saved["pages"].items()}
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return None


def _obstacle(folder: Path, key: str) -> str:
    """Return why the report with this key cannot be written to a folder, or nothing if it can."""
    if listing := _read_listing(folder):
        if listing[0] != key:
            return f"{folder} holds a report on other data or params"
        paths = ["index.html", *(path for name, entry in listing[1].items() for path in entry.paths(name))]
        edited = [path for path in paths if (folder / path).exists() and not is_unedited(folder / path)]
        return f"{folder / edited[0]} was edited, or written with another store" if edited else ""
    strangers = [folder / name for name in ("index.html", _LISTING) if (folder / name).exists()]
    return f"{strangers[0]} was not written by `mer report`" if strangers else ""


def free_folder(usual: Path, key: str) -> Path:
    """Return the usual folder or, if that holds another report, the next free one: quick-2, quick-3."""
    folders = (usual.with_name(f"{usual.name}-{number}") if number > 1 else usual for number in count(1))
    return next(folder for folder in folders if not _obstacle(folder, key))


def _distinct_findings(entries: Sequence[tuple[str, PageSummary]]) -> dict[str, Any]:
    """Return each page's summaries less those of earlier pages, and one chart's rows by dataset."""
    by_page, chart, said = defaultdict(list), dict[str, Any](), set()
    for name, entry in entries:
        for summary in entry.summaries:
            if (summary["data"], summary["sentence"]) not in said:
                said.add((summary["data"], summary["sentence"]))
                by_page[name].append(summary)
            rows = chart.setdefault(summary["data"], {"chance": summary["chance"], "scores": []})["scores"]
            rows += [row for row in summary["scores"] if row not in rows]
            rows.sort(key=lambda row: -row[1])
    return {"by_page": by_page, "chart": chart}


class Contents:
    def __init__(
        self,
        folder: Path,
        key: str,
        about: str,
        synthetic: bool,
        lacks: Callable[[list[str]], list[str]],
        not_micro: Sequence[str] = (),
    ) -> None:
        """`key` stands for the params and data of every page. `about` describes them in HTML.

        `not_micro` names the datasets that hold no micro-expressions.
        """
        self.folder, self.synthetic, self._not_micro = folder, synthetic, not_micro
        self._key, self._about, self._lacks = key, about, lacks
        self._entries: dict[str, PageSummary] = {}
        self._linked: set[tuple[str, bytes, int]] = set()  # each page, its links, and when it was written
        self._read()

    def _read(self) -> None:
        if obstacle := _obstacle(self.folder, self._key):
            raise UserError(f"{obstacle}: give another folder with --out")
        _, self._entries = _read_listing(self.folder) or ("", {})

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Another run may be writing other pages of this report, so the listing is read anew under a lock."""
        unlock = store.try_lock(key_of(str(self.folder.resolve())), seconds=-1)
        try:
            self._read()
            yield
            self._write()
        finally:
            if unlock:
                unlock()

    def has_pages_of(self, notebooks: Sequence[Notebook]) -> bool:
        return all(each.name in self._entries and not self._entries[each.name].pending for each in notebooks)

    def expect(self, notebooks: Sequence[Notebook]) -> None:
        """Take the older pages of these notebooks down, so that none passes for a new one."""
        with self._changing():
            for notebook in notebooks:
                self._require_free(
                    notebook.name, [f"{notebook.name}.html", f"executed/{notebook.name}.ipynb"]
                )
            for notebook in notebooks:
                for path in self._files(notebook.name):
                    (self.folder / path).unlink(missing_ok=True)
                covers = {
                    item: "".join(self._lacks(needs.split())) for item, needs in notebook.covers.items()
                }
                self._entries[notebook.name] = PageSummary(
                    notebook.title, notebook.summary, pending=True, paper=notebook.paper, covers=covers
                )

    def mark(self, name: str, **outcome: Any) -> None:
        with self._changing():
            self._entries[name] = replace(self._entries[name], pending=False, **outcome)

    def publish(self, name: str, page: Page) -> None:
        with self._changing():
            self._require_free(name, list(page.files))
            self._entries[name] = replace(self._entries[name], files=list(page.files))
            self._write_listing()  # first, so that no file is ever there unlisted
            for path, content in page.files.items():
                write_atomically(self.folder / path, content)
            self._entries[name] = replace(
                self._entries[name],
                pending=False,
                failed=False,
                headline=page.headline,
                summaries=page.summaries,
                ledgers=page.ledgers,
                answer=page.answer,
                made=page.made,
                synthetic=page.synthetic,
            )

    def zip_file(self) -> Path:
        """Return where the zip goes. Only a zip of this same report may be replaced."""
        folder = self.folder.resolve()
        if (file := folder.with_name(f"{folder.name}.zip")).exists():
            with file.open("rb") as stream:
                is_ours = zipfile.is_zipfile(stream) and zipfile.ZipFile(stream).comment == self._key.encode()
            if not is_ours or not is_unedited(file):
                raise UserError(
                    f"{file} exists, and is not a zip of this report: move it, or give another --out"
                )
        return file

    def write_zip(self) -> Path:
        with self._changing():
            with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                archive.comment = self._key.encode()
                for path in ["index.html", *(path for name in self._entries for path in self._files(name))]:
                    # The executed notebooks hold every picture a second time.
                    if (self.folder / path).exists() and not path.startswith("executed/"):
                        archive.write(self.folder / path, f"report/{path}")
            write_atomically(file := self.zip_file(), content.getvalue())
        return file

    def _files(self, name: str) -> list[str]:
        return self._entries[name].paths(name) if name in self._entries else []

    def _require_free(self, name: str, paths: Sequence[str]) -> None:
        for path in set(paths) - set(self._files(name)):
            if (self.folder / path).exists():
                raise UserError(
                    f"{self.folder / path} was not written for this page: move it, or give another --out"
                )

    def _write_listing(self) -> None:
        pages = {name: asdict(entry) for name, entry in self._entries.items()}
        listing = json.dumps({"format": store.FORMAT, "key": self._key, "pages": pages}, indent=1)
        write_atomically(self.folder / _LISTING, listing.encode())

    def _write(self) -> None:
        self._write_listing()
        entries = sorted(self._entries.items())
        items = [(item, name, entry) for name, entry in entries for item in entry.covers]
        items.sort(key=lambda each: (not each[0].startswith("Table"), len(each[0]), each[0]))
        # A page on the user's own recording does not use the demo, even if no other data is given.
        synthetic = self.synthetic and any(entry.synthetic is not False for _, entry in entries)
        about = self._about if synthetic == self.synthetic else ""
        index = render(
            "index.html",
            entries=entries,
            items=items,
            findings=_distinct_findings(entries),
            about=about,
            synthetic=synthetic,
            not_micro=self._not_micro,
        )
        write_atomically(self.folder / "index.html", index.encode())
        self._link([(name, entry) for name, entry in entries if entry.has_page and self._page(name).exists()])

    def _page(self, name: str) -> Path:
        return self.folder / f"{Path(name).name}.html"

    def _link(self, pages: list[tuple[str, PageSummary]]) -> None:
        """Point each page at its neighbours, which change as pages come and go."""
        for before, (name, _), after in zip([None, *pages], pages, [*pages[1:], None], strict=False):
            links, page = render("links.html", before=before, after=after).encode(), self._page(name)
            if (name, links, page.stat().st_mtime_ns) not in self._linked:
                parts = re.split(rb'<nav class="pages">.*?</nav>', page.read_bytes(), flags=re.DOTALL)
                write_atomically(page, links.join(parts))
                self._linked.add((name, links, page.stat().st_mtime_ns))
