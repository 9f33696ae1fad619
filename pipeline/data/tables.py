"""Photos listed in a CSV of file and label, as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from pathlib import Path

import charset_normalizer

from moelite.firmware_harness.images import is_image_name
from moelite.pipeline.data.folders import Photo
from moelite.pipeline.data.splitting import SPLIT_NAMES, clean_name
from moelite.pipeline.errors import BuildError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # among more, a short file's would be a guess
DELIMITERS = ",;\t|"
LABEL_HEADERS = ("label", "labels", "class", "class_name", "category", "target")
MULTI_LABEL = "Multi-label data is not supported."

Rows = dict[int, list[str]]  # by line


def _rows(path: Path) -> Rows:
    """The rows that are not empty, cut by the delimiter that leaves the most cells naming an image."""
    decoded = charset_normalizer.from_path(path, cp_isolation=ENCODINGS).best()
    if decoded is None:
        raise BuildError(f"{path} cannot be read as text. Save it as CSV in UTF-8.")

    def cut(delimiter: str) -> Rows:
        reader = csv.reader(io.StringIO(str(decoded), newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            return {line: cells for line, row in enumerate(reader, 1) if any(cells := [cell.strip() for cell in row])}
        except csv.Error as error:
            raise BuildError(f"{path}, line {reader.line_num}: {error}.") from error

    return max(
        map(cut, DELIMITERS), key=lambda rows: sum(len(r) > 1 and any(map(is_image_name, r)) for r in rows.values())
    )


def _label_column(path: Path, header: list[str], candidates: dict[int, set[str]]) -> int:
    named = [column for column in candidates if header[column].casefold() in LABEL_HEADERS]
    if len(found := named or list(candidates)) == 1:
        return found[0]
    if not found:
        raise BuildError(f"{path} has no column of labels beside its files.")
    if not named and all(values <= {"0", "1", ""} for values in candidates.values()):
        raise BuildError(f"{path} has a column for each class. {MULTI_LABEL} Give one column of labels.")
    raise BuildError(f"{path} has {len(found)} columns that could be the labels. Head exactly one of them 'label'.")


def _require_one_label_each(path: Path, photos: dict[int, Photo]) -> None:
    labels, first_of_file, spelling = {photo.label for photo in photos.values()}, dict[Path, str](), dict[str, str]()
    for line, (_, label, file) in photos.items():
        parts = set(re.split(r"[\s,;|]+", label))
        if first_of_file.setdefault(file, label) != label or (len(parts) > 1 and parts <= labels):
            raise BuildError(f"{path}, line {line}: {file.name} has more than one label. {MULTI_LABEL}")
        if (other := spelling.setdefault(label.casefold(), label)) != label and len(label) > 1:
            raise BuildError(f"{path}, line {line}: {label!r} differs from {other!r} only in case. Spell them alike.")


def list_table(path: Path) -> list[Photo]:
    rows = _rows(path)
    width = max(map(len, rows.values()), default=0)
    rows = {line: row + [""] * (width - len(row)) for line, row in rows.items()}
    counts = [sum(is_image_name(row[column]) for row in rows.values()) for column in range(width)]
    if not any(counts):
        raise BuildError(f"{path} has no column of image files, with endings such as .jpg.")
    files = counts.index(max(counts))
    start = next(line for line, row in rows.items() if is_image_name(row[files]))
    header = [[""] * width, *(row for line, row in rows.items() if line < start)][-1]
    body = {line: row for line, row in rows.items() if line >= start and row != header}
    values = {column: {row[column] for row in body.values()} for column in range(width) if column != files}
    splits = next((c for c, seen in values.items() if {v.casefold() for v in seen} <= SPLIT_NAMES.keys()), None)
    if splits is None and "split" in map(str.casefold, header):
        raise BuildError(f"{path}: each cell of the column 'split' must be train, val or test.")
    labels = _label_column(path, header, {c: seen for c, seen in values.items() if c != splits and any(seen)})

    photos = {}
    for line, row in body.items():
        name = row[files].replace("\\", "/")  # macOS may have spelt its accents otherwise
        spellings = (path.parent / form for form in (name, *(unicodedata.normalize(f, name) for f in ("NFC", "NFD"))))
        if not (is_image_name(name) and (file := next(filter(Path.is_file, spellings), None))):
            raise BuildError(f"{path}, line {line}: there is no image {str(path.parent / name)!r}.")
        if not row[labels]:
            raise BuildError(f"{path}, line {line}: {file.name} has no label.")
        photos[line] = Photo(
            "train" if splits is None else SPLIT_NAMES[row[splits].casefold()], clean_name(row[labels]), file
        )
    _require_one_label_each(path, photos)
    return list(set(photos.values()))
