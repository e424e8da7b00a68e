"""Renders a table as CSV, HTML, Markdown or LaTeX, and escapes the user's text for each."""

import csv
import html
import io
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from .elements import Column, Entry, Table

_LINES_PER_PAGE = 38
_CHARACTERS_PER_LINE = 84
"""The text width of a default LaTeX article in small type. A gap between columns counts as 2."""
_ENTRY_WIDTH, _HEADING_WIDTH = 20, 12
_BEGIN_TABLE = "\\begin{table}[htbp]\n\\centering\\small\\setlength{\\tabcolsep}{4pt}\n"
# The box shrinks a table only if its label columns alone are wider than the page.
_BEGIN_BOX = "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # After a line break, LaTeX would parse the next three as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "°": r"$^\circ$",
    "×": r"$\times$",
    "τ": r"$\tau$",
    "λ": r"$\lambda$",
    "†": r"$^\dagger$",
    "–": r"\textendash{}",
    "ß": r"\ss{}",
}
_LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))


class Line(NamedTuple):
    start: str
    cells: list[str]
    separator: str
    end: str

    def render(self, columns: Sequence[int]) -> str:
        return self.start + self.separator.join(self.cells[index] for index in columns) + self.end


@dataclass(frozen=True)
class Layout:
    """A table as text fragments. `renderLayout` in downloads.js mirrors `render`.

    `widths` gives each column's share of the page width. A table that is too wide is split into
    blocks, each of which repeats the first `label_column_count` columns.
    """

    head: list[Line]
    body: list[Line]
    start: str
    end: str
    block_end: str = ""
    page_break: str = ""
    label_column_count: int = 0
    widths: list[float] = field(default_factory=list)
    rows_per_page: int = 0

    def render(self, rows: Sequence[int], columns: Sequence[int]) -> str:
        """Return the text of the rows and columns with these indices."""
        blocks, pages = self._split_columns(columns), []
        size = max(1, self.rows_per_page // len(blocks) - 4) if self.rows_per_page else len(rows)
        for first in range(0, len(rows) or 1, size or 1):
            lines = [*self.head, *(self.body[index] for index in rows[first : first + size])]
            texts = ("".join(line.render(block) for line in lines) for block in blocks)
            pages.append("".join(text + self.block_end for text in texts))
        return self.start + self.page_break.join(pages) + self.end

    def _split_columns(self, columns: Sequence[int]) -> list[list[int]]:
        labels = [index for index in columns if index < self.label_column_count]
        blocks = [[*labels]]
        for column in columns[len(labels) :]:
            is_full = self.widths and sum(self.widths[index] for index in [*blocks[-1], column]) > 1
            if is_full and blocks[-1] != labels:
                blocks.append([*labels])
            blocks[-1].append(column)
        return blocks


def to_csv(frame: Any) -> str:
    frame = frame.rename(columns=_escape_formula).map(_escape_formula)
    return str(frame.to_csv(index=False, lineterminator="\n"))


def split_csv_records(text: str) -> list[str]:
    """Return the header and the records of `text`, each of which may span several lines."""
    lines = io.StringIO(text, newline="\n").readlines()
    reader = csv.reader(lines)
    ends = [0, *(reader.line_num for _ in reader)]
    return ["".join(lines[start:end]) for start, end in itertools.pairwise(ends)]


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def to_html(table: Table) -> str:
    return render_template("table.html.jinja", table=table, groups=_group_columns(table.columns))


def render_template(name: str, **context: Any) -> str:
    return _create_environment().get_template(name).render(context)


@cache
def _create_environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )


def _group_columns(columns: list[Column]) -> list[tuple[str, list[int]]]:
    """Return the name and column indices of each group, or [] if no column has a group."""
    runs = itertools.groupby(range(len(columns)), lambda index: columns[index].group)
    return [(name, list(run)) for name, run in runs if any(column.group for column in columns)]


def build_markdown_layout(table: Table) -> Layout:
    names = [_escape_markdown(f"{c.group}: {c.name}" if c.group else c.name) for c in table.columns]
    alignments = [":--" if column.is_text else "--:" for column in table.columns]
    rows = ([*map(_format_markdown_entry, row)] for row in table.rows)
    lines = [Line("| ", cells, " | ", " |\n") for cells in (names, alignments, *rows)]
    notes = [table.caption, *table.warnings, *table.provenance]
    end = "\n" + "".join(f"- {_escape_markdown(note)}\n" for note in notes)
    return Layout(lines[:2], lines[2:], f"### {_escape_markdown(table.title)}\n\n", end)


def _format_markdown_entry(entry: Entry) -> str:
    text = _escape_markdown(entry.text)
    return f"**{text}**" if entry.bold else text


def _escape_markdown(text: str) -> str:
    text = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"[\\`*_{}\[\]|$~#]", r"\\\g<0>", text)


def build_latex_layout(table: Table, name: str) -> Layout:
    """Lay out a float with the label tab:`name`. It needs the packages booktabs and graphicx."""
    columns, warnings = table.columns, ""
    groups = {column.group for column in columns} - {""}
    in_caption = {group for group in groups if len(groups) == 1 and group in table.description}
    headings = [
        _wrap_text("" if column.group in in_caption else column.group, _HEADING_WIDTH)
        + _wrap_text(column.name, _HEADING_WIDTH)
        for column in columns
    ]
    rows = [[_wrap_entry(entry.text) for entry in row] for row in table.rows]
    if table.warnings:
        text = "\n".join(map(_escape_latex, table.warnings))
        warnings = f"\\parbox{{\\linewidth}}{{\\footnotesize\\raggedright\n{text}\n}}\n"
    title = _escape_latex(table.description or table.title)
    alignments = ["l" if column.is_text else "r" for column in columns]
    return Layout(
        head=[
            Line(_BEGIN_BOX + r"\begin{tabular}{@{}", alignments, "", "@{}}\n\\toprule\n"),
            Line("", [*map(_format_heading, headings, alignments)], " & ", " \\\\\n\\midrule\n"),
        ],
        body=[
            Line("", [*map(_format_latex_entry, entries, lines, alignments)], " & ", " \\\\\n")
            for entries, lines in zip(table.rows, rows, strict=True)
        ],
        start="% \\usepackage{booktabs,graphicx}\n"
        + "".join(f"% {_escape_latex(line)}\n" for line in table.provenance)
        + f"{_BEGIN_TABLE}\\caption[{{{title}}}]{{{_escape_latex(table.caption)}}}\n"
        + f"\\label{{tab:{name}}}\n\\smallskip\n",
        end=warnings + "\\end{table}\n",
        block_end="\\bottomrule\n\\end{tabular}}\\par\\medskip\n",
        page_break=f"\\end{{table}}\n\\clearpage\n{_BEGIN_TABLE}"
        f"\\caption[]{{{title} (continued).}}\n",
        label_column_count=len([*itertools.takewhile(lambda column: column.is_text, columns)]),
        widths=[
            (2 + max(len(line) for lines in column for line in ["", *lines])) / _CHARACTERS_PER_LINE
            for column in zip(headings, *rows, strict=True)
        ],
        rows_per_page=_LINES_PER_PAGE // max([1, *(len(lines) for row in rows for lines in row)]),
    )


@lru_cache(2**12)
def _wrap_text(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _wrap_entry(text: str) -> list[str]:
    return _wrap_text(text, _ENTRY_WIDTH) if len(text) > _ENTRY_WIDTH else [text]


def _format_heading(lines: list[str], alignment: str) -> str:
    text = r"\\".join(map(_escape_latex, lines))
    return rf"\shortstack[{alignment}]{{{text}}}" if len(lines) > 1 else text


def _format_latex_entry(entry: Entry, lines: list[str], alignment: str) -> str:
    text = r"\\".join(map(_escape_latex, lines))
    if len(lines) > 1:
        text = rf"\begin{{tabular}}[t]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"
    elif alignment == "r":  # Numbers get a minus sign and thin spaces.
        text = re.sub("^-", "$-$", text).replace(r" $\pm$ ", r"\,$\pm$\,")
    return rf"\textbf{{\boldmath {text}}}" if entry.bold else text


@lru_cache(2**12)
def _escape_latex(text: str) -> str:
    escaped = "".join(map(_escape_latex_character, " ".join(text.split())))
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would form a dash.


def _escape_latex_character(character: str) -> str:
    if character in _LATEX_ESCAPES:
        return _LATEX_ESCAPES[character]
    if character.isascii() and character.isprintable():
        return character
    decomposed = unicodedata.normalize("NFD", character)
    if decomposed[0].isascii() and decomposed[1:] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[decomposed[1]]}{{{decomposed[0]}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"  # The character itself would make pdflatex fail.
