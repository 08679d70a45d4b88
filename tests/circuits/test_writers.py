import json

import numpy as np

from circuiteval.circuits import EdgeGraph
from circuiteval.circuits.writers import graph_json
from tests.prompts.test_public_files import PUBLIC, needs_public


@needs_public
def test_the_graph_file_has_the_names_of_mibs():
    graph, theirs = EdgeGraph("edges", 12, 12), json.loads((PUBLIC / "ioi-eap-ig.json").read_text())
    ours = json.loads(graph_json(graph.select([]), np.zeros(len(graph)), theirs["cfg"], {}))
    assert all(ours[key].keys() == theirs[key].keys() for key in ("nodes", "edges"))
