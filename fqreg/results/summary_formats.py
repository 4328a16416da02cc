"""A summary as text, HTML and LaTeX. Names from the user's data stay text in all three."""

import textwrap
from dataclasses import dataclass
from html import escape

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

_MIN_WIDTH = 78
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"$\sim$",
        "^": r"\textasciicircum{}",
        "<": "$<$",
        ">": "$>$",
        "|": "$|$",
    }
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


@dataclass(frozen=True)
class Section:
    """A table. One with no header holds two columns of names and values."""

    header: list[str] | None
    rows: list[list[str]]

    @property
    def alignments(self) -> str:
        return "lrlr" if self.header is None else "l" + "r" * (len(self.header) - 1)

    @property
    def lines(self) -> list[list[str]]:
        return self.rows if self.header is None else [self.header, *self.rows]

    @property
    def widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.lines, strict=True)]


class Report(Summary):  # type: ignore[misc]
    """statsmodels' own HTML escapes nothing and its LaTeX only some characters, so both are written here."""

    def __init__(self, title: str, formula: str, sections: list[Section], notes: list[str]) -> None:
        super().__init__()
        self.title, self.formula, self.sections, self.notes = (
            title,
            " ".join(formula.split()),
            sections,
            notes,
        )
        self.width = max(_MIN_WIDTH, *(sum(section.widths) + 2 * (len(section.widths) - 1) for section in sections))
        self.tables = [self._build_text_table(section) for section in sections]
        self.extra_txt = "\n".join(textwrap.fill(note, self.width, subsequent_indent="  ") for note in notes) or None

    def add_extra_txt(self, etext: list[str]) -> None:
        """Append notes, which appear in every format."""
        lines = [etext] if isinstance(etext, str) else list(etext)
        self.notes += lines
        self.extra_txt = "\n".join(filter(None, [self.extra_txt, *lines]))

    def as_text(self) -> str:
        heading = [
            line.center(self.width).rstrip()
            for line in [
                self.title,
                *textwrap.wrap(self.formula, self.width, break_long_words=False, break_on_hyphens=False),
            ]
        ]
        return "\n".join([*heading, super().as_text()])

    def as_html(self) -> str:
        def format_row(cells: list[str], alignments: str, tag: str) -> str:
            sides = {"l": "left", "r": "right"}
            pairs = zip(cells, alignments, strict=True)
            return "".join(f'<{tag} style="text-align: {sides[side]}">{escape(cell)}</{tag}>' for cell, side in pairs)

        parts = [f"<p><strong>{self.title}</strong><br><code>{escape(self.formula)}</code></p>"]
        for section in self.sections:
            lines = [
                format_row(line, section.alignments, "th" if line is section.header else "td") for line in section.lines
            ]
            parts += ['<table class="simpletable">', *(f"<tr>{line}</tr>" for line in lines), "</table>"]
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        # The classes stop a notebook from reading two dollar signs as mathematics.
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def as_latex(self) -> str:
        """Tables for the booktabs package."""
        parts = [
            r"\begin{center}",
            rf"\textbf{{{self.title}}} \\",
            rf"\texttt{{{self.formula.translate(_LATEX_ESCAPES)}}}",
        ]
        for section in self.sections:
            lines = [" & ".join(cell.translate(_LATEX_ESCAPES) for cell in line) + r" \\" for line in section.lines]
            if section.header is not None:
                lines.insert(1, r"\midrule")
            opening = rf"\par\medskip\begin{{tabular}}{{{section.alignments}}}"
            parts += [opening, r"\toprule", *lines, r"\bottomrule", r"\end{tabular}"]
        return "\n".join([*parts, r"\end{center}", *(note.translate(_LATEX_ESCAPES) + "\n" for note in self.notes)])

    def _build_text_table(self, section: Section) -> SimpleTable:
        widths = section.widths
        padding = self.width - sum(widths) - 2 * (len(widths) - 1)
        padded_columns = [column for column, side in enumerate(section.alignments) if side == "r"]
        for index in range(padding):
            widths[padded_columns[index % len(padded_columns)]] += 1
        style = {"data_aligns": section.alignments, "header_align": "r", "colwidths": widths, "colsep": "  "}
        header = section.header and [section.header[0].ljust(widths[0]), *section.header[1:]]
        return SimpleTable(section.rows, header, txt_fmt=style | {"table_dec_below": "="})
