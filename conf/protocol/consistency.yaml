name: consistency
description: Model eval. Does the answer to a fact change with the phrasing?
facts: null  # a CSV or JSON Lines file; null: the built-in facts
confidently_wrong: 0.5
