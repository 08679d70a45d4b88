name: d07
description: Generalisation gap. Does faithfulness survive neutral padding?
threshold: 0.15
faithfulness_padded: 0.8  # the least D07.normalized_padded that passes
overshoot: 1.2  # and the most
lead_ins:
  - Well, you know,
  - As it happens,
  - To put it simply,
  - Anyway, as I said,
  - For what it is worth,
  - So, in any case,
appended:
  - That was what happened.
  - It was an ordinary day.
  - Nothing else was going on.
  - That is how it went.
  - There was no hurry at all.
  - Some time went by.
