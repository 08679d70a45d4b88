from functools import cache

from circuiteval import evaluate
from tests import tiny
from tests.command_line import rows_of

NODES = ["L0H1", "L1H2", "L2H0"]


@cache
def rows():
    return rows_of(tiny.prompts(n=6))


def judged(model, tokenizer=None, circuit=NODES, protocols="faith", output=None, **settings):
    settings = {"baseline.sets": 0} | settings
    return evaluate(model, circuit, rows(), protocols, tokenizer=tokenizer, settings=settings, output=output)


def lds(result):
    return result.tables["faith.prompts"].sort_values("row")[["ld_full", "ld_circuit", "ld_knockout"]].to_numpy()
