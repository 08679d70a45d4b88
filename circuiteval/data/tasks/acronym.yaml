description: Acronyms. After three capitalised words and two of their initials, give the third
version: 1
multi_token: false
align: false

lists:
  capital: [A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P, Q, R, S, T, U, V, W, X, Y, Z]
  # GPT-2 reads each of these as two tokens, the initial and the rest.
  term: [
    {word: Ache, initial: A}, {word: Aide, initial: A}, {word: Aisle, initial: A},
    {word: Ape, initial: A}, {word: Aroma, initial: A}, {word: Bail, initial: B},
    {word: Bait, initial: B}, {word: Barge, initial: B}, {word: Binder, initial: B},
    {word: Bison, initial: B}, {word: Cane, initial: C}, {word: Cider, initial: C},
    {word: Cinder, initial: C}, {word: Crib, initial: C}, {word: Cuff, initial: C},
    {word: Dime, initial: D}, {word: Ditch, initial: D}, {word: Duct, initial: D},
    {word: Dune, initial: D}, {word: Dye, initial: D}, {word: Ease, initial: E},
    {word: Eaves, initial: E}, {word: Ebb, initial: E}, {word: Eel, initial: E},
    {word: Ewe, initial: E}, {word: Fable, initial: F}, {word: Fawn, initial: F},
    {word: Fence, initial: F}, {word: Fiddle, initial: F}, {word: Foil, initial: F},
    {word: Gait, initial: G}, {word: Gaze, initial: G}, {word: Gown, initial: G},
    {word: Gull, initial: G}, {word: Gutter, initial: G}, {word: Haze, initial: H},
    {word: Hike, initial: H}, {word: Hinge, initial: H}, {word: Hose, initial: H},
    {word: Hush, initial: H}, {word: Icing, initial: I}, {word: Icy, initial: I},
    {word: Irate, initial: I}, {word: Jest, initial: J}, {word: Jockey, initial: J},
    {word: Jolt, initial: J}, {word: Jug, initial: J}, {word: Jute, initial: J},
    {word: Keg, initial: K}, {word: Kettle, initial: K}, {word: Kilt, initial: K},
    {word: Kite, initial: K}, {word: Kitten, initial: K}, {word: Lark, initial: L},
    {word: Latch, initial: L}, {word: Ledge, initial: L}, {word: Lender, initial: L},
    {word: Loom, initial: L}, {word: Mellow, initial: M}, {word: Moth, initial: M},
    {word: Mound, initial: M}, {word: Mule, initial: M}, {word: Mural, initial: M},
    {word: Nail, initial: N}, {word: Nape, initial: N}, {word: Nook, initial: N},
    {word: Noun, initial: N}, {word: Nudge, initial: N}, {word: Oar, initial: O},
    {word: Oasis, initial: O}, {word: Oat, initial: O}, {word: Omen, initial: O},
    {word: Oven, initial: O}, {word: Paddle, initial: P}, {word: Pail, initial: P},
    {word: Pane, initial: P}, {word: Pouch, initial: P}, {word: Puddle, initial: P},
    {word: Rake, initial: R}, {word: Rattle, initial: R}, {word: Rind, initial: R},
    {word: Rung, initial: R}, {word: Sash, initial: S}, {word: Sieve, initial: S},
    {word: Sill, initial: S}, {word: Sled, initial: S}, {word: Sock, initial: S},
    {word: Tack, initial: T}, {word: Tarp, initial: T}, {word: Tread, initial: T},
    {word: Trough, initial: T}, {word: Tusk, initial: T}, {word: Udon, initial: U},
    {word: Ugly, initial: U}, {word: Umber, initial: U}, {word: Umpire, initial: U},
    {word: Utopia, initial: U}, {word: Vane, initial: V}, {word: Vase, initial: V},
    {word: Vat, initial: V}, {word: Vial, initial: V}, {word: Vole, initial: V},
    {word: Wafer, initial: W}, {word: Wagon, initial: W}, {word: Wane, initial: W},
    {word: Wasp, initial: W}, {word: Wig, initial: W}, {word: Yacht, initial: Y},
    {word: Yarn, initial: Y}, {word: Yew, initial: Y}, {word: Yoke, initial: Y},
    {word: Yolk, initial: Y}, {word: Zany, initial: Z}, {word: Zebra, initial: Z},
    {word: Zest, initial: Z}, {word: Zipper, initial: Z}, {word: Zither, initial: Z}]

slots: {W1: term, W2: term, W3: term, New: term, D1: term, D2: term, D3: term}
distinct: initial

# One variant, for the sake of its shorthands.
variants:
  only:
    name: "{W1.word} {W2.word} {W3.word}"
    initials: "{W1.initial as A1}{W2.initial as A2}"

answer: "{W3.initial}"
wrong: {each: "{capital}"}
counterfactual: {W3: "{New.word}"}
difficulty: easy

templates:
  - {name: bare, prompt: "The {name} ({initials}"}
  - {name: joined, prompt: "She joined the {name} ({initials}"}
  - {name: report, prompt: "A report by the {name} ({initials}"}
  - {name: welcome, prompt: "Welcome to the {name} ({initials}"}
  - {name: founded, prompt: "In 1990 they founded the {name} ({initials}"}
  - {name: news, prompt: "There is news today. {@BREAK}The {name} ({initials}"}

  # Medium: a clause stands between the name and its acronym.
  - name: short
    difficulty: medium
    prompt: "The {name}, which is usually known by its initials ({initials}"
  - name: members
    difficulty: medium
    prompt: "He has worked for the {name} since the spring. {@BREAK}Its members use the acronym ({initials}"
  - name: letter
    difficulty: medium
    prompt: "We got a letter from the {name}, a group that likes to shorten its name ({initials}"
  - name: sign
    difficulty: medium
    prompt: "The {name} has a new office in town. {@BREAK}The sign shows only the three initials ({initials}"

  # Hard: other capitalised words come between, and the first two initials tell which name is meant.
  - name: rival
    difficulty: hard
    prompt: "The {name}, a rival of the {D1.word} {D2.word} {D3.word}, goes by its three initials ({initials}"
  - name: merged
    difficulty: hard
    prompt: "The {name} bought the {D1.word} {D2.word} {D3.word} last year. {@BREAK}The buyer kept its own
      acronym ({initials}"
  - name: shared
    difficulty: hard
    prompt: "The {name} is often confused with the {W1.word as again1} {W2.word as again2} {D3.word}.
      {@BREAK}The former has the acronym ({initials}"
  - name: street
    difficulty: hard
    prompt: "The {name}, based on {D1.word} Street near {D2.word} Park, uses its three initials ({initials}"
