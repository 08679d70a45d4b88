"""How much a user's file may hold. docs/running.md lists the main limits."""

MEGABYTE = 1 << 20

MAX_FILE_BYTES = 256 * MEGABYTE  # an edge graph of a model with 32 layers of 32 heads takes about half
MAX_YAML_CHARACTERS = 8 * MEGABYTE
MAX_LIST_CHARACTERS = 8 * MEGABYTE  # a circuit as plain lines
MAX_GRAPHVIZ_CHARACTERS = MEGABYTE  # some thousands of edges
MAX_YAML_VALUES = 1_000_000  # with aliases expanded
MAX_NESTING = 32
MAX_ROWS = 200_000
MAX_CELLS = 10_000_000  # also of lines, and of each separator: a graph for an 8B model has 4 million commas
MAX_TITLE_ROWS = 20  # rows above a table's header
MAX_CHARACTERS_PER_TOKEN = 256  # spares the tokenizer a prompt that can't fit the model's context
