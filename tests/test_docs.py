"""The docs' links lead somewhere, and the examples of docs/architecture.md do what it says."""

import re
import shutil
import sys

import pytest
import transformers

from circuiteval import InputError, catalogue, evaluate
from circuiteval.circuits import sites
from circuiteval.core.paths import ROOT
from circuiteval.models import families
from circuiteval.protocols import loss
from circuiteval.protocols.discovery.discover import finders
from circuiteval.protocols.framework.registry import members_of, protocols
from tests import tiny
from tests.command_line import rows_of

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("examples/*.ipynb"))
SOURCES = [
    "circuiteval/**/*.py",
    "circuiteval/**/*.html",
    "benchmarks/**/*.py",
    "conf/**/*.yaml",
]
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page.parent, page)] == []


def test_every_page_that_the_code_names_exists():
    named = {
        (str(file.relative_to(ROOT)), link)
        for pattern in SOURCES
        for file in ROOT.glob(pattern)
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
    }
    assert named
    assert {(file, link) for file, link in named if not resolves(link, ROOT)} == set()


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def example(heading, language="python"):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    return page.split(f"## {heading}\n")[1].split(f"```{language}\n")[1].split("```")[0]


def add_example(heading, module, table, monkeypatch):
    """Run an example as if it stood in the module, and keep its entry in the module's table for this test."""
    added = {}
    exec(example(heading), vars(module) | {table: added})
    ((name, entry),) = added.items()
    monkeypatch.setitem(getattr(module, table), name, entry)


def on_tiny(model, circuit, protocol, settings=None):
    rows = rows_of(tiny.solved_prompts(model, n=12))
    settings = {"baseline.sets": 2} | (settings or {})
    return evaluate(model, circuit, rows, protocol, tokenizer=tiny.hf_tokenizer(), settings=settings)


@pytest.mark.slow
def test_the_example_of_a_site(monkeypatch):
    add_example("Add a site", sites, "UNIVERSES", monkeypatch)
    result = on_tiny(tiny.hf_model("gpt2"), ["ATTN0", "ATTN2"], "faith")
    assert result.universe == "attention"
    assert result.metric("FAITH.damage").value not in (None, 0)


@pytest.mark.slow
def test_the_example_of_a_family(monkeypatch):
    shape = {"hidden_size": 32, "intermediate_size": 48, "head_dim": 8, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.GemmaConfig(vocab_size=len(tiny.hf_tokenizer()), bos_token_id=0, **shape, **heads)
    config.architectures = ["GemmaForCausalLM"]
    transformers.set_seed(0)
    model = tiny.scrambled(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    edges = ["input->M0", "M0->L1H2.v", "L1H2->logits"]
    with pytest.raises(InputError, match="Edges can't be run"):
        on_tiny(model, edges, "faith")

    add_example("Add a family", families, "FAMILIES", monkeypatch)
    result = on_tiny(model, edges, "faith", {"engine": "fast"})
    assert (result.universe, result.setup.engine.name) == ("edges", "fast")
    assert result.metric("FAITH.damage").value is not None


@pytest.mark.slow
def test_the_example_of_a_finder(monkeypatch):
    add_example("Add a finder", finders, "FINDERS", monkeypatch)
    # The settings take the methods' names when they are imported, so the example runs under one of those.
    monkeypatch.setitem(finders.FINDERS, "exact", finders.FINDERS["alone"])
    settings = {"protocol.level": "nodes", "protocol.method": "exact", "protocol.size": 1, "protocol.held_out": 0}
    result = on_tiny(tiny.hf_model("gpt2"), None, "discover", settings)
    (best,) = result.tables["discover.circuit"].itertuples()
    kept = result.metric("DISCOVER.faithfulness_seen").value
    alone = result.metric("DISCOVER.ld_circuit").value
    full = result.metric("DISCOVER.ld_full").value
    empty = alone - best.score
    assert kept == pytest.approx(best.score / (full - empty), rel=1e-3)


@pytest.fixture
def with_the_example_of_a_protocol(tmp_path, monkeypatch):
    """Add its two files, in folders that stand in for the package's own."""
    (tmp_path / "top1.py").write_text(example("Add a protocol"))
    monkeypatch.setattr(loss, "__path__", [*loss.__path__, str(tmp_path)])
    conf = shutil.copytree(catalogue.CONF, tmp_path / "conf")
    (conf / "protocol" / "top1.yaml").write_text(example("Add a protocol", "yaml"))
    monkeypatch.setattr(catalogue, "CONF", conf)
    monkeypatch.setattr(catalogue.options, "__defaults__", (conf,))
    protocols.cache_clear()
    yield
    protocols.cache_clear()
    sys.modules.pop(f"{loss.__name__}.top1", None)


@pytest.mark.slow
@pytest.mark.usefixtures("with_the_example_of_a_protocol")
def test_the_example_of_a_protocol():
    assert "top1" in members_of("ablated") and "top1" not in members_of("evals")
    result = on_tiny(tiny.hf_model("gpt2"), ["L0H1", "L1H2"], ["faith", "top1"])
    gate = result.metric("TOP1.agreement")
    assert (gate.threshold, gate.baseline.sets, len(gate.ci)) == (">= 0.8", 2, 2)
    assert "TOP1.agreement" in result.claims[0].gates
