import pytest

from circuiteval.config import key_kind
from circuiteval.core.schema import Kind, kind_in
from circuiteval.protocols.framework.registry import protocols

TEXTS = "prompt answer subject question reply anchor old_answer chat_instruction"
PATHS = "path dir source sae edit hedges tasks reference corpus features categories statements"


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ("model.name model.revision model.edit circuit.path prompts.path", Kind.PATH),
        ("circuit.source circuit.description ablation.description", Kind.TEXT),
        ("circuit.roles circuit.at circuit.columns prompts.columns prompts.split", Kind.DATA),
        ("circuit.nodes circuit.edges", Kind.COMPONENTS),
        ("seed baseline.sets ablation.steps prompts.columns.prompt circuit no.such.key", None),
    ],
)
def test_a_keys_kind_comes_from_the_schema(keys, kind):
    assert {key: key_kind(key) for key in keys.split()} == dict.fromkeys(keys.split(), kind)


@pytest.mark.parametrize("prefix", ["protocol.", "protocol.mine."])
@pytest.mark.parametrize(
    ("names", "kind"), [(TEXTS, Kind.TEXT), (PATHS, Kind.PATH), ("facts topics", Kind.ROWS), ("threshold", None)]
)
def test_a_setting_has_its_kind_in_any_protocol_a_users_own_too(prefix, names, kind):
    assert {name: key_kind(prefix + name) for name in names.split()} == dict.fromkeys(names.split(), kind)


def test_no_two_protocols_give_one_name_different_kinds():
    for spec in protocols().values():
        own = {name: kind_in(spec.settings, name) for name in spec.settings.model_fields}
        assert own == {name: key_kind(f"protocol.{name}") for name in own}, spec.id
