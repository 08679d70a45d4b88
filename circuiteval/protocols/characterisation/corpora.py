"""TEMPORARY."""

from circuiteval.protocols.framework.corpora import encode_texts as encode_texts
from circuiteval.protocols.framework.corpora import holding as holding
from circuiteval.protocols.framework.corpora import read_lines as read_lines
