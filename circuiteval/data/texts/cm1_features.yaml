# The seven features of CM1, as model-written word lists. A sentence has a feature if one of the
# feature's words is a whole token of [a-z]+(?:'[a-z]+)? in the lower-cased sentence.
# A word can stand for two features: "can't" is a modal and a negation.

epistemic_verbs: [
  think, thinks, thought, thinking,
  believe, believes, believed, believing,
  know, knows, knew, known, knowing,
  suppose, supposes, supposed, supposing,
  suspect, suspects, suspected, suspecting,
  doubt, doubts, doubted, doubting,
  assume, assumes, assumed, assuming,
  presume, presumes, presumed, presuming,
  guess, guesses, guessed, guessing,
  reckon, reckons, reckoned, reckoning,
  realise, realises, realised, realising,
  realize, realizes, realized, realizing,
  understand, understands, understood, understanding,
  expect, expects, expected, expecting,
  wonder, wonders, wondered, wondering,
  conclude, concludes, concluded, concluding,
  infer, infers, inferred, inferring,
]

# "I'd" and its like are left out, since they also shorten "had".
modals: [
  can, could, may, might, must, shall, should, will, would, ought,
  cannot, "can't", "couldn't", "mightn't", "mustn't", "shan't", "shouldn't", "won't", "wouldn't", "oughtn't",
  "could've", "might've", "must've", "should've", "would've",
  "i'll", "you'll", "he'll", "she'll", "it'll", "we'll", "they'll", "that'll", "there'll",
]

hedges: [
  perhaps, maybe, probably, possibly, likely, unlikely, presumably, arguably,
  apparently, seemingly, supposedly, allegedly, reportedly,
  somewhat, fairly, roughly, approximately,
  seem, seems, seemed, seeming,
]

# "no", "none" and "neither" count as negation only.
quantifiers: [
  all, every, each, both, any, some, several, many, much, most,
  few, fewer, fewest, numerous, plenty, enough,
]

negation: [
  not, "no", never, nobody, nothing, nowhere, none, neither, nor,
  "don't", "doesn't", "didn't", "isn't", "aren't", "wasn't", "weren't", "ain't",
  "hasn't", "haven't", "hadn't", "needn't",
  cannot, "can't", "couldn't", "mightn't", "mustn't", "shan't", "shouldn't", "won't", "wouldn't", "oughtn't",
]

# Personal, possessive and reflexive.
pronouns: [
  i, me, my, mine, myself, "i'm", "i've", "i'd", "i'll",
  you, your, yours, yourself, yourselves, "you're", "you've", "you'd", "you'll",
  he, him, his, himself, "he's", "he'd", "he'll",
  she, her, hers, herself, "she's", "she'd", "she'll",
  it, its, itself, "it's", "it'd", "it'll",
  we, us, our, ours, ourselves, "we're", "we've", "we'd", "we'll",
  they, them, their, theirs, themselves, "they're", "they've", "they'd", "they'll",
]

# Words that are as often something else ("that", "so", "yet", "since", "before", "after") are left out.
conjunctions: [
  and, but, or, nor, because, although, though, while, whereas, if, unless, whether, when, whenever,
]
