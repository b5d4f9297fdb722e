"""What is inside a store or a view of it, for `info` and for notebooks."""

import base64
import html
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeprep.fields import kind_of, kinds
from pipeprep.fields.kind import FieldOverview
from pipeprep.inspect.preview import contact_sheet
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, blanks, is_text, readable
from pipeprep.model.errors import Fault, fault_lines
from pipeprep.model.labels import Labels
from pipeprep.model.recipe import Recipe
from pipeprep.model.report import Report, entry, tally_text
from pipeprep.model.wording import byte_size, counted, dimensions, listed, printable
from pipeprep.reader.views.store import Store
from pipeprep.store.duplicates import Duplicates, duplicate_sets, signatures_of
from pipeprep.store.formats.contract import Stored
from pipeprep.store.like import description_of
from pipeprep.store.opening import open_stored
from pipeprep.tables.folds.drawing import FoldSpec

_MOST_LINES = 12


@dataclass(frozen=True)
class Overview(Report):
    path: str
    format: str
    version: int
    images: int
    shape: list[int | None]  # the height and width are None where rows have their own
    dtype: str
    encoding: str
    bytes: int
    source_bytes: int
    recipe: list[dict[str, Any]]  # its steps
    target: str | None
    class_counts: dict[str, int]
    columns: list[dict[str, Any]]
    folds: dict[str, int]
    fold_group: str | None  # several have commas between them
    mean: list[float]
    std: list[float]
    conversions: dict[str, int]
    skipped: list[Fault]
    duplicates: list[Duplicates]
    fields: dict[str, FieldOverview | None]  # each is an attribute too, and a key of the JSON
    like: dict[str, Any]  # all that --like needs

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("fields", ()):
            raise AttributeError(f"'Overview' object has no attribute {name!r}")
        return self.fields[name]

    def to_dict(self) -> dict[str, Any]:
        whole = super().to_dict()
        fields: dict[str, Any] = whole.pop("fields")
        return whole | fields

    def __str__(self) -> str:
        lines = [
            self.path,
            entry("format", f"{self.format}, version {self.version}"),
            entry(
                "images",
                f"{self.images:,} of {dimensions(self.shape[1:])} {self.dtype}, {self.encoding}",
            ),
            entry("size", f"{byte_size(self.bytes)} (source: {byte_size(self.source_bytes)})"),
            entry("recipe", ", then ".join(map(_flags, Recipe.chain_from_json(self.recipe)))),
            entry("mean", " ".join(f"{value:.4f}" for value in self.mean)),
            entry("std", " ".join(f"{value:.4f}" for value in self.std)),
            entry("target", self.target or "none"),
        ]
        counts = [
            (name, f"{n:>9,} {n / self.images:6.1%}") for name, n in self.class_counts.items()
        ]
        lines += _aligned(counts, 30)
        for name, field in self.fields.items():
            if field:
                lines += [entry(name, field.headline), *_aligned(field.lines(), 40)]
        if self.folds:
            grouped = f", grouped by {printable(self.fold_group)}" if self.fold_group else ""
            sizes = listed(f"{name}: {count:,}" for name, count in self.folds.items())
            lines.append(entry("folds", f"{len(self.folds)}{grouped} ({sizes})"))
        if self.columns:
            lines.append(entry("columns", str(len(self.columns))))
            lines += _aligned([(one["name"], _type_and_blanks(one)) for one in self.columns], 60)
        lines.append(entry("converted", tally_text(self.conversions) or "nothing"))
        lines.append(entry("skipped", f"{len(self.skipped):,}"))
        lines += ["  " + line for line in fault_lines(self.skipped, _MOST_LINES)]
        return "\n".join(lines + self._duplicate_lines())

    def _duplicate_lines(self) -> list[str]:
        sets = self.duplicates
        identical = sum(one.identical for one in sets)
        conflicts = sum(one.conflicting for one in sets)
        counts = []
        if identical:
            counts.append(f"{counted(identical, 'set')} of identical images")
        if len(sets) > identical:
            counts.append(f"{counted(len(sets) - identical, 'set')} of near-duplicates")
        if conflicts:
            counts.append(f"{conflicts:,} with conflicting labels")
        lines = [entry("duplicates", ", ".join(counts) or "0")]
        for found in sets[:_MOST_LINES]:
            names = found.ids
            if found.conflicting:
                names = [
                    f"{name} ({label})" for name, label in zip(names, found.labels, strict=True)
                ]
            lines.append(entry("", listed(names, 6) + ("" if found.identical else " (near)")))
        if len(sets) > _MOST_LINES:
            lines.append(_and_more(len(sets) - _MOST_LINES))
        return lines


def overview(store: Store, label: str) -> Overview:
    """Of a concatenation, the version and the recipe are the first store's."""
    stores, labels = store.all_stored, store.labels
    contents, rows = stores[0].contents, store.pixels.entries(store.rows)
    mean, std = store.stats()
    folds = labels.folds
    groups = FoldSpec.from_json(contents.folds).groups if contents.folds else ()
    fold_names, fold_sizes = np.unique([] if folds is None else folds, return_counts=True)
    return Overview(
        path=label,
        format=" + ".join(dict.fromkeys(one.format.name for one in stores)),
        version=stores[0].manifest["pipeprep"],
        images=len(store),
        shape=list(store.shape),
        dtype=store.dtype.name,
        encoding=" + ".join(dict.fromkeys(one.contents.recipe.encoding for one in stores)),
        bytes=sum(one.size for one in stores),
        source_bytes=sum(one.contents.source_bytes for one in stores),
        recipe=[step.to_json() for step in contents.steps],
        target=str(labels.target) if labels.target else None,
        class_counts=_class_counts(labels),
        columns=[_described(name, cells) for name, cells in labels.columns.items()],
        folds=dict(zip(map(str, readable(fold_names).tolist()), fold_sizes.tolist(), strict=True)),
        fold_group=", ".join(groups) or None,
        mean=mean.tolist(),
        std=std.tolist(),
        conversions=conversions.tally(rows["conversions"]),
        fields=_field_overviews(store),
        like=description_of(contents),
        skipped=[fault for one in stores for fault in one.contents.skipped],
        duplicates=duplicate_sets(rows, labels, _signatures(store), store.__getitem__),
    )


def _field_overviews(store: Store) -> dict[str, FieldOverview | None]:
    found: dict[str, FieldOverview | None] = {kind.plural: None for kind in kinds()}
    for rows in map(store.field, store.fields[1:]):
        field = rows.pixels.field
        kind = kind_of(field)
        found[kind.plural] = kind.overview(field, rows)
    return found


def _signatures(store: Store) -> Array:
    origins = store.pixels.origins(store.rows)
    found = [signatures_of(_with_signatures(files.stored), rows) for files, _, rows in origins]
    return np.concatenate(found)[np.concatenate([places for _, places, _ in origins]).argsort()]


def _with_signatures(stored: Stored) -> Stored:
    """A store is opened without its signatures, which training has no use for."""
    if "signatures" in stored.manifest["arrays"]:
        again = open_stored(stored.path)
        if again.manifest == stored.manifest and not again.damaged_arrays:
            return again
    return stored


def _described(name: str, cells: Array) -> dict[str, Any]:
    kind = "text" if is_text(cells) else "integer" if cells.dtype.kind == "i" else "real"
    return {"name": name, "type": kind, "blanks": int(blanks(cells).sum())}


def _type_and_blanks(column: dict[str, Any]) -> str:
    missing = f", {counted(column['blanks'], 'blank')}" if column["blanks"] else ""
    return f"{column['type']}{missing}"


def as_html(store: Store) -> str:
    if not len(store):
        return html.escape(repr(store))
    picture = io.BytesIO()
    contact_sheet(store).save(picture, "JPEG", quality=90)
    return (
        f"<pre>{html.escape(str(overview(store, store.name)))}</pre>"
        f'<img src="data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}">'
    )


def _class_counts(labels: Labels) -> dict[str, int]:
    if labels.targets is None or labels.target is None or labels.class_of_rows() is None:
        return {}
    classes = labels.target.classes or []
    if labels.target.kind == "soft":
        counts = np.bincount(np.asarray(labels.class_of_rows()), minlength=len(classes))
        return dict(zip(classes, counts.tolist(), strict=False))
    if sets := labels.label_sets():
        counts = np.bincount(sets.indices, minlength=sets.width)
        return dict(zip(classes, counts.tolist(), strict=False))
    _, rows, counts = np.unique(np.asarray(labels.targets), return_index=True, return_counts=True)
    present = dict(zip(map(labels.name_of_target, rows), counts.tolist(), strict=True))
    # Empty classes are listed too, unless they are most of a long list, as with sparse integers.
    if len(classes) > 2 * len(present) + 10:
        return present
    return dict.fromkeys(classes, 0) | present


def _aligned(pairs: list[tuple[str, str]], most: int) -> list[str]:
    names = [printable(name)[:40] for name, _ in pairs[:most]]
    width = max(map(len, names), default=0)
    lines = [
        f"{'':14}{name:<{width}}  {text}" for name, (_, text) in zip(names, pairs, strict=False)
    ]
    if len(pairs) > most:
        lines.append(_and_more(len(pairs) - most))
    return lines


def _and_more(count: int) -> str:
    return entry("", f"and {count:,} more (see --json)")


def _flags(step: Recipe) -> str:
    words = [
        "" if step.from_rows else step.parts_in_words(),
        f"{dimensions(step.size)} {step.fit} {step.filter}" if step.size else "same size",
        "exact" if step.exact else "",
        f"decode {step.decode}" if step.decode else "",
        "+".join(step.channels) if step.planes else step.mode,
        f"bands {','.join(map(str, step.bands))}" if step.bands else "",
        *(f"window {window}" for window in step.window),
        step.encoding,
        f"quality {step.quality}" if step.encoding in ("jpeg", "webp") else "",
        "no EXIF" if step.no_exif else "",
        "no ICC" if step.no_icc else "",
        f"transform {step.transform}" if step.transform else "",
    ]
    return printable(" ".join(filter(None, words)))
