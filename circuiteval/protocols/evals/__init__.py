"""The three scans of a whole model: consistency, suppression and boundary."""

from circuiteval.protocols.evals.answers import Grader, own_answers, with_chat
from circuiteval.protocols.evals.fact_scans import report_mean, story_of
from circuiteval.protocols.evals.replies import STATUSES, ReplySettings, check_questions, coverage, replies_to
from circuiteval.protocols.evals.words import eval_words
