description: Gendered pronouns. Refer to a person by the pronoun that usually goes with the name
version: 1
multi_token: false
align: false

lists:
  woman: [Alice, Amanda, Amy, Anna, Barbara, Carol, Claire, Diana, Elizabeth, Emily, Emma, Hannah, Helen, Jane,
    Jennifer, Jessica, Julia, Karen, Kate, Laura, Linda, Lisa, Lucy, Margaret, Maria, Mary, Nancy, Rachel, Sarah,
    Susan]
  man: [Adam, Andrew, Anthony, Brian, Charles, Daniel, David, Edward, Eric, Frank, George, Harry, Henry, Jack,
    Jacob, James, Jason, John, Joseph, Kevin, Martin, Matthew, Michael, Patrick, Paul, Peter, Richard, Robert,
    Thomas, William]
  mood: [angry, anxious, bored, calm, cheerful, confused, curious, excited, happy, hungry, late, nervous, quiet,
    sad, tired, upset]
  place: [airport, bank, beach, church, farm, hospital, hotel, library, market, museum, office, park, station]

slots: {W: woman, M: man, W2: woman, M2: man}

# Both pronouns share a template, so that its mean holds neither.
variants:
  she: {person: "{W as S}", swapped: "{M2}", other: "{M as D}", other_again: "{M as D2}", fits: she, misfits: he}
  he: {person: "{M as S}", swapped: "{W2}", other: "{W as D}", other_again: "{W as D2}", fits: he, misfits: she}

answer: " {fits}"
wrong: " {misfits}"
counterfactual: {S: "{swapped}"}
difficulty: easy

templates:
  - {name: because, prompt: "Yesterday {person} left the {place} early because"}
  - {name: when, prompt: "When {person} got to the {place},"}
  - {name: tag, prompt: "Well, {person} was rather {mood} today, wasn't"}
  - {name: said, prompt: "At the {place}, {person} looked {mood} and said that"}
  - {name: later, prompt: "On Monday {person} went to the {place}. {@BREAK}An hour later"}
  - {name: felt, prompt: "All morning {person} felt {mood}. {@BREAK}After lunch,"}

  # Medium: a long way from the name to the pronoun.
  - name: traffic
    difficulty: medium
    prompt: "Although {person} had set out for the {place} at dawn, the traffic was so heavy, and the roads
      were in such a poor state, that"
  - name: weather
    difficulty: medium
    prompt: "Last week {person} was {mood}. The weather had been dreadful, and the trains were not running.
      {@BREAK}In the end"
  - name: keys
    difficulty: medium
    prompt: "On the way to the {place}, {person}, who had been {mood} ever since the meeting on Tuesday,
      suddenly realized that"
  - name: queue
    difficulty: medium
    prompt: "At noon {person} reached the {place}, where a long line of people stretched around the corner.
      {@BREAK}After waiting for two hours,"

  # Hard: someone of the other gender is named too, and only the sense tells who is meant.
  - name: absent
    difficulty: hard
    prompt: "Since {other} was abroad, {person} went to the {place} alone, without {other_again}. {@BREAK}On
      arriving there,"
  - name: lent
    difficulty: hard
    prompt: "At the {place}, {other} lent {person} some money. {other_again} wanted it back soon. {@BREAK}The
      borrower promised that"
  - name: tag_question
    difficulty: hard
    prompt: "So {person}, unlike {other}, who stayed at the {place}, was rather {mood}, wasn't"
  - name: race
    difficulty: hard
    prompt: "In the race to the {place}, {other} lost to {person}. {other_again} was {mood}. {@BREAK}As the
      winner,"
