"""`report` and `compare`: views of stored results. They load no model."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from circuiteval.cli.arguments import Parser
from circuiteval.cli.status import CRASHED
from circuiteval.core import InputError
from circuiteval.reporting import comparing
from circuiteval.reporting.comparing import print_comparison
from circuiteval.reporting.console import say, say_error, warn
from circuiteval.reporting.html.page import write_run_page, write_sweep_page
from circuiteval.reporting.latex.paper import write_paper
from circuiteval.reporting.prose.run_view import why_unfinished
from circuiteval.reporting.terminal.run import print_result
from circuiteval.reporting.terminal.sweep import print_sweep
from circuiteval.reporting.tracking.report import report_to_wandb
from circuiteval.reporting.tracking.session import WandbFailure
from circuiteval.reporting.writing import write_sweep_tables
from circuiteval.results import Result
from circuiteval.results.store import RESULT_FILE, load_results
from circuiteval.results.sweep import Sweep

REPORT_FLAGS = {
    "--latex": "also write DIR/paper/: a table, the methods and PDF figures",
    "--wandb": "upload the runs to W&B, and build a Report there",
    "--share": "as --wandb, with a link that lets anyone view the whole W&B project",
    "--text": "also upload your prompts, answers, replies and other text",
    "--anyway": "share a project even if it holds other runs, or text",
    "--verbose": "print every metric, caveat and flag",
}


def report(argv: list[str]) -> int:
    parser = Parser(prog="python -m circuiteval report", description="Writes report.html from stored results.")
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder of a run or a sweep")
    for flag, effect in REPORT_FLAGS.items():
        parser.add_argument(flag, action="store_true", help=effect)
    given = parser.parse_args(argv)
    if given.text and not (given.wandb or given.share):
        raise InputError("--text says what is uploaded to W&B. Add --wandb or --share.")
    if given.anyway and not given.share:
        raise InputError("--anyway is for a share link. Add --share.")
    folder = given.folder.parent if given.folder.name == RESULT_FILE else given.folder
    results, skipped = load_results(folder)
    for message in skipped:
        warn(message)
    if not results:
        raise InputError(f"No result in {folder} can be read. Run it again, or restore its files.")
    try:
        page = _write_pages(results, skipped, folder, given.verbose)
        say(f"Report: {page}")
        if given.latex:
            if skipped:
                lack = "A table for a paper would lack the jobs that can't be read."
                raise InputError(f"{lack} Run them again, or move them away.")
            say(f"LaTeX: {write_paper(results[0] if results[0].folder == folder else Sweep(results), folder)}")
    except OSError as error:
        problem = f"Can't write in {folder}: {error.strerror}" + (f" ({error.filename})." if error.filename else ".")
        raise InputError(f"{problem} Report on a copy that you can write to.") from None
    if given.wandb or given.share:
        try:
            report_to_wandb(Sweep(results), skipped, page, text=given.text, share=given.share, anyway=given.anyway)
        except WandbFailure as failure:
            say_error(str(failure))
            return CRASHED
    return 0


def _write_pages(results: Sequence[Result], skipped: Sequence[str], folder: Path, verbose: bool) -> Path:
    """Write each job's page, and the sweep's where the folder isn't a single run. Return the last."""
    own = [result for result in results if result.folder == folder]
    if own and len(results) > 1:
        raise InputError(f"{folder} holds a run, and other runs below it. Move one or the other.")
    pages = [_write_run(result, result.folder or folder) for result in results]
    if not own:
        sweep = Sweep(results)
        write_sweep_tables(sweep, folder)
        pages.append(write_sweep_page(sweep, folder, skipped))
        print_sweep(sweep, verbose)
    else:
        if own[0].protocols:
            print_result(own[0], verbose)
        if own[0].status != "ok":
            warn(f"This run didn't finish. {why_unfinished(own[0])}")
    return pages[-1]


def _write_run(result: Result, folder: Path) -> Path:
    """Write a job's page. Only it reads the stored ablation's settings, so their damage shows here."""
    try:
        return write_run_page(result, folder)
    except InputError as error:
        file = folder / RESULT_FILE
        raise InputError(f"{file} seems to be damaged, since its page can't be made: {error}") from error


def compare(argv: list[str]) -> int:
    parser = Parser(prog="python -m circuiteval compare", description="Gives B - A for each metric of two runs.")
    parser.add_argument("a", type=Path, metavar="A", help="the folder of a run")
    parser.add_argument("b", type=Path, metavar="B", help="the folder of another")
    parser.add_argument("--output", type=Path, metavar="DIR", help="where the files go; by default, under outputs/")
    given = parser.parse_args(argv)
    folder = given.output or Path("outputs") / f"compare_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    print_comparison(comparing.compare(given.a, given.b, folder))
    say(f"\nOutput: {folder}")
    return 0
