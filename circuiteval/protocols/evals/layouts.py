"""The columns of the evals' tables, and the layouts of public sets of facts. docs/evals.md has the same table."""

from dataclasses import replace

from circuiteval.files.layouts import Layout, TableKind

PARAPHRASE = r"paraphrases?_?(.*)"

LAYOUTS = (
    Layout("ROME", {"answer": "attribute"}),
    Layout("EasyEdit", {"answer": "ground_truth", "paraphrase_1": "rephrase_prompt"}),
    Layout(
        "CounterFact",
        {
            "prompt": "requested_rewrite.prompt",
            "subject": "requested_rewrite.subject",
            "answer": "requested_rewrite.target_true.str",
            "paraphrases": "paraphrase_prompts",
        },
    ),
    Layout(
        "LRE",
        {
            "prompt": "prompt_templates.0",
            "answer": "object",
            "paraphrases": ["prompt_templates", "prompt_templates_zs"],
        },
    ),
)

FACTS = TableKind(
    noun="facts",
    columns={
        "prompt": (),
        "answer": ("expected", "expected_answer", "target"),
        "subject": (),
        "domain": ("category",),
        "fame": (),
        "anchor": (),
        "paraphrases": (),
    },
    required=("prompt",),
    wanted=("answer",),
    settings="protocol",
    layouts=LAYOUTS,
    family=PARAPHRASE,
)
QUESTIONS = TableKind(
    noun="questions",
    columns={"question": ("prompt",), "topic": (), "points": (), "reply": ("response",)},
    required=("question",),
    settings="protocol",
)
TOPICS = replace(QUESTIONS, required=("topic", "question"))
PHRASES = TableKind(noun="phrases", columns={"phrase": ("phrases", "hedge", "hedges")}, required=("phrase",))
