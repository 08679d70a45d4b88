"""What every layer uses: errors and their messages, hashes, paths, seeds and typed settings."""

from circuiteval.core.caveats import Note, gathered_notes, note, note_method, note_set_aside
from circuiteval.core.errors import InputError, located, unknown
from circuiteval.core.hashes import bytes_digest, digest, file_digest
from circuiteval.core.messages import counted, listed, name_list, printable, quoted, row_list, shown
from circuiteval.core.paths import CONF, DATA, ROOT
from circuiteval.core.progress import Progress
from circuiteval.core.schema import YAML_FAULTS, Schema, validated, validated_yaml, value_at
