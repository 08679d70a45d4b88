"""Facts and questions for the model evals: reading, tokenising and matching them. Nothing here runs a model."""

from circuiteval.facts.chat import ChatArguments, ChatSettings
from circuiteval.facts.datasets import fact_from, question_from, read_facts, read_topics, source_of
from circuiteval.facts.hedges import hedge_phrases
from circuiteval.facts.layouts import KeyedSettings
from circuiteval.facts.matching import Matcher
from circuiteval.facts.phrases import subject_in
from circuiteval.facts.records import DIRECT, NO_DOMAIN, Fact, Question
from circuiteval.facts.tokens import LEAD_IN, answer_tokens, check_fact, question_tokens, subject_tokens, with_lead_in
