"""A report's folder: its index, the links between its pages, and its zip. Only listed files are touched."""

import io
import json
import re
import zipfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from mer_core.errors import UserError
from mer_core.evaluation.store import FORMAT, write_atomically
from mer_core.reporting.notebooks import Notebook
from mer_core.reporting.pages import Page
from mer_core.reporting.templating import render
from mer_core.study import Study

_OUR_PATHS = re.compile(r"((executed|tables|figures)/)?[^/\\:]+\.(html|ipynb|csv|tex|pdf)")


@dataclass(frozen=True)
class Entry:
    title: str
    summary: str
    failed: bool = False
    skipped: str = ""  # why
    pending: bool = False  # its run has not ended
    paper: str = ""
    covers: dict[str, str] = field(default_factory=dict)  # each table or figure, to the dataset that it lacks
    headline: str = ""
    made: str = ""
    files: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, notebook: Notebook, study: Study) -> Self:
        covers = {item: "".join(study.corpus.lacks(needs.split())) for item, needs in notebook.covers.items()}
        return cls(notebook.title, notebook.summary, pending=True, paper=notebook.paper, covers=covers)

    @property
    def has_page(self) -> bool:
        return not (self.failed or self.skipped or self.pending)


class Contents:
    def __init__(self, folder: Path, key: str, study: Study) -> None:
        """`key` stands for the params and data from which every listed page must have been made."""
        self._folder, self._key, self._study = folder, key, study
        listing = folder / "contents.json"
        try:
            saved: Any = json.loads(listing.read_bytes()) if listing.exists() else {"key": key, "pages": {}}
            self._entries = {name: Entry(**entry) for name, entry in saved["pages"].items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(
                f"{listing} does not list a report's pages: remove the folder, or give another"
            ) from None
        if saved.get("key") != key:
            for name in list(self._entries):
                self._withdraw(name)

    def expect(self, entries: dict[str, Entry]) -> None:
        """Take the older pages of these names down before any is made again."""
        for name in entries.keys() & self._entries.keys():
            self._withdraw(name)
        self._entries |= entries
        self._write()

    def mark(self, name: str, **outcome: Any) -> None:
        self._entries[name] = replace(self._entries[name], pending=False, **outcome)
        self._write()

    def publish(self, name: str, page: Page) -> None:
        self._entries[name] = replace(self._entries[name], files=list(page.files))
        self._write_listing()  # first, so that no file is ever there unlisted
        for path, content in page.files.items():
            write_atomically(self._folder / path, content)
        self.mark(name, headline=page.headline, made=page.made)

    def write_zip(self) -> Path:
        folder = self._folder.resolve()
        with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for path in ["index.html", *(path for name in self._entries for path in self._files(name))]:
                if (folder / path).exists():
                    archive.write(folder / path, f"report/{path}")
        write_atomically(file := folder.with_name(f"{folder.name}.zip"), content.getvalue())
        return file

    def _files(self, name: str) -> list[str]:
        paths = {f"{name}.html", f"executed/{name}.ipynb", *self._entries[name].files}
        return sorted(filter(_OUR_PATHS.fullmatch, paths))

    def _withdraw(self, name: str) -> None:
        for path in self._files(name):
            (self._folder / path).unlink(missing_ok=True)
        del self._entries[name]

    def _write_listing(self) -> None:
        pages = {name: asdict(entry) for name, entry in self._entries.items()}
        listing = json.dumps({"format": FORMAT, "key": self._key, "pages": pages}, indent=1)
        write_atomically(self._folder / "contents.json", listing.encode())

    def _write(self) -> None:
        self._write_listing()
        entries = sorted(self._entries.items())
        items = [(item, name, entry) for name, entry in entries for item in entry.covers]
        items.sort(key=lambda each: (not each[0].startswith("Table"), len(each[0]), each[0]))
        synthetic = any(dataset.synthetic for dataset in self._study.datasets)
        index = render(
            "index.html", entries=entries, items=items, about=self._study._repr_html_(), synthetic=synthetic
        )
        write_atomically(self._folder / "index.html", index.encode())
        self._link([(name, entry) for name, entry in entries if entry.has_page and self._page(name).exists()])

    def _page(self, name: str) -> Path:
        return self._folder / f"{Path(name).name}.html"

    def _link(self, pages: list[tuple[str, Entry]]) -> None:
        """Point each page at its neighbours, which change as pages come and go."""
        for before, (name, _), after in zip([None, *pages], pages, [*pages[1:], None], strict=False):
            links, html = (
                render("links.html", before=before, after=after).encode(),
                self._page(name).read_bytes(),
            )
            if links not in html:
                parts = re.split(rb'<nav class="pages">.*?</nav>', html, flags=re.DOTALL)
                write_atomically(self._page(name), links.join(parts))
