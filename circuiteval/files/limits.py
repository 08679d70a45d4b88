"""How much a user's file may hold. docs/running.md lists the main limits."""

MEGABYTE = 1 << 20

MAX_SCORES = 4_000_000  # in a file that circuiteval writes: enough for every edge of 40 layers of 40 heads
MAX_FILE_BYTES = 384 * MEGABYTE  # a graph takes up to 90 bytes for each score
MAX_YAML_CHARACTERS = 8 * MEGABYTE
MAX_LIST_CHARACTERS = 8 * MEGABYTE  # a circuit as plain lines
MAX_GRAPHVIZ_CHARACTERS = MEGABYTE  # some thousands of edges
MAX_YAML_VALUES = 1_000_000  # with aliases expanded
MAX_NESTING = 32
MAX_ROWS = 200_000
MAX_CELLS = 10_000_000  # also of lines, and of each separator: a graph has two commas for each score
MAX_TITLE_ROWS = 20  # rows above a table's header
MAX_CHARACTERS_PER_TOKEN = 256  # spares the tokenizer a prompt that can't fit the model's context
