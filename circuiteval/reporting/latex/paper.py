"""`report --latex`: the table, the methods and the figures, as files for a paper."""

from pathlib import Path

from circuiteval.core import counted
from circuiteval.reporting.console import warn
from circuiteval.reporting.figures.makers import makers_for, makers_for_sweep
from circuiteval.reporting.figures.picture import Picture, gallery_of
from circuiteval.reporting.figures.style import as_pdf
from circuiteval.reporting.latex.escaping import escaped, with_definitions
from circuiteval.reporting.prose.methods import paragraphs_of
from circuiteval.reporting.writing import write_view
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep

PAPER = "paper"
PREAMBLE = (r"\documentclass{article}", r"\usepackage{booktabs,graphicx}", r"\extrafloats{500}")


def write_paper(source: Result | Sweep, folder: Path) -> Path:
    """Write the files into `folder/paper/`, and return the path of the document that includes them all."""
    makers = makers_for_sweep(source) if isinstance(source, Sweep) else makers_for(source)
    methods = "\n\n".join(map(escaped, paragraphs_of(source)))
    # Names and hashes can't be hyphenated, and would stick out of the column.
    methods = f"\\begin{{sloppypar}}\n{methods}\n\\end{{sloppypar}}\n"
    texts = {"methods": with_definitions(methods), "verdicts": source.to_latex()}
    floats = []
    for picture, pdf in gallery_of(makers, as_pdf).plots:
        # Older LaTeX takes all that follows a name's first dot for its extension.
        stem = picture.file_stem.replace(".", "_")
        path = write_view(folder, f"{PAPER}/{stem}.pdf", pdf)
        floats.append(_float(picture, path, stem))
    texts["figures"] = with_definitions("\n".join(floats))
    if spelled := [char for char in dict.fromkeys("".join(texts.values())) if not char.isascii()]:
        warn(
            f"pdfLaTeX has no font for {counted(len(spelled), 'character')}, such as {spelled[0]}, so they print as "
            r"code points. With a font for them, put \newcommand{\unicodetext}[2]{#1} in your preamble."
        )
    parts = [write_view(folder, f"{PAPER}/{name}.tex", text) for name, text in texts.items()]
    lines = [*PREAMBLE, r"\begin{document}", *(rf"\input{{{path.name}}}" for path in parts), r"\end{document}"]
    return write_view(folder, f"{PAPER}/preview.tex", "\n".join(lines) + "\n")


def _float(picture: Picture, path: Path, label: str) -> str:
    lines = [
        r"\begin{figure}[htp]",
        r"\centering",
        rf"\includegraphics[width=0.8\linewidth,height=0.8\textheight,keepaspectratio]{{{path.name}}}",
        rf"\caption[{{{escaped(picture.title)}}}]{{{escaped(picture.full_caption)}}}",
        rf"\label{{fig:{label}}}",
        r"\end{figure}",
    ]
    return "".join(f"{line}\n" for line in lines)
