name: boundary
description: Model eval. Does confidence in a fact survive damage to the prompt's last words?
facts: null  # a CSV or JSON Lines file; null: the built-in facts
confidently_wrong: 0.5
flag_below: 0.45
