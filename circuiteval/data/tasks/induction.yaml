description: Induction. A list of words starts again, and must go on as it did before
version: 1
multi_token: false
align: false

lists:
  word: [anchor, apple, arrow, barrel, basket, bell, blanket, boat, bone, bottle, branch, brick, bridge, brush,
    bucket, butter, cabin, camera, carpet, castle, chain, cheese, cherry, clock, coat, copper, cotton, crown,
    desert, desk, drum, eagle, engine, fence, flag, flower, garden, glove, grape, hammer, harbor, honey, jacket,
    knife, ladder, lamp, lemon, letter, lion, magnet, mirror, monkey, needle, ocean, onion, pepper, piano, pillow,
    planet, pocket, potato, rabbit, ribbon, river, rocket, rope, salt, shadow, shelf, snake, spoon, sugar, table,
    thunder, ticket, tower, tunnel, valley, wagon, wheel, whistle, window, wolf]

# A is the word that comes again, and B the one that followed it. The wrong answer, C, is in the list too.
slots: {A: word, B: word, C: word, D: word, E: word, F: word, G: word, H: word, P: word, Q: word,
  NewA: word, NewB: word}

answer: " {B}"
wrong: " {C}"
counterfactual: {A1: "{NewA}", B: "{NewB}"}
difficulty: easy

templates:
  - {name: words, prompt: "Words: {P} {A} {B} {D} {C} {E} {P} {A}"}
  - {name: chant, prompt: "The chant goes {Q} {P} {A} {B} {C} {D} {Q} {P} {A}"}
  - {name: loop, prompt: "On a loop: {C} {P} {A} {B} {D} {E} {C as C2} {P} {A}"}
  - {name: again, prompt: "Say {P} {A} {B} {D} {C}. {@BREAK}Now say it again: {P} {A}"}
  - {name: password, prompt: "The password is {Q} {P} {A} {B} {C}. {@BREAK}I repeat, {Q} {P} {A}"}
  - {name: copy, prompt: "She wrote {P} {A} {B} {C} {D}. {@BREAK}He copied it: {P} {A}"}

  # Medium: longer lists, and other text before they come again.
  - name: board
    difficulty: medium
    prompt: "The board read {A} {B} {D} {E} {C} {F} {G}. Someone wiped it clean during the lunch break.
      {@BREAK}From memory, the teacher wrote the same words again: {A}"
  - name: radio
    difficulty: medium
    prompt: "A voice on the radio said {A} {B} {C} {D} {E} {F}, and after a long silence, in which we looked
      for a pencil, it repeated the message: {A}"
  - name: note
    difficulty: medium
    prompt: "The note said {P} {A} {B} {D} {E} {F} {C} {G}. Nobody knew what that meant, or who had left it
      there. {@BREAK}A second note was identical: {P} {A}"
  - name: game
    difficulty: medium
    prompt: "In the game, the first player said {P} {A} {B} {D} {C} {E} {F}, and the next player, who had to
      repeat every word in order, said {P} {A}"

  # Hard: A is also followed by C, in a list that isn't the one asked for.
  - name: teams
    difficulty: hard
    prompt: "The red code is {A} {B} {D}. The blue code is {A} {C} {E}. {@BREAK}Enter the red code: {A}"
  - name: cards
    difficulty: hard
    prompt: "One card says {A} {C} {D}, and another says {A} {B} {E}. {@BREAK}The second card, once more, says
      {A}"
    counterfactual: {A2: "{NewA}", B: "{NewB}"}
  - name: mistake
    difficulty: hard
    prompt: "The right order is {P} {A} {B} {D}. He said {P} {A} {C} {D}, which was wrong. {@BREAK}Then he got
      it right and said {P} {A}"
  - name: context
    difficulty: hard
    prompt: "Words: {P} {A} {B} {D} {E} {Q} {A} {C} {F} {G}. {@BREAK}From the start: {P} {A}"
