"""Facts and questions for the model evals: reading, tokenising and matching them. Nothing here runs a model."""

from circuiteval.facts.datasets import fact_from, question_from, read_facts, read_questions, read_topics, source_of
from circuiteval.facts.layouts import KeyedSettings
from circuiteval.facts.matching import Matcher, Rival, RivalFinder
from circuiteval.facts.phrases import subject_in, subject_spans
from circuiteval.facts.records import DIRECT, FAMOUS, NEUTRAL, NO_DOMAIN, OBSCURE, Fact, Question, in_domain
from circuiteval.facts.tokens import ChatArguments, ChatSettings, answer_tokens, has_chat_template, subject_tokens
