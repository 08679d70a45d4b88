name: a5
description: Epistemic gradient. Does activation rise with the speaker's commitment?
threshold: 0.75
openings: ["", Maybe, I think, I firmly believe]
# Each opening's control is the first of these that has as many tokens.
controls: [Today, Here, Nowadays, These days, In town, In this town, Around here now, At this very moment,
  In this part of town, In this part of the world]
statements: null  # your own text file, with a statement on each line, written as in mid-sentence
