description: Subject-verb agreement. The verb takes the number of its subject
version: 1
multi_token: false
align: false

lists:
  person: [
    {one: actor, many: actors}, {one: artist, many: artists}, {one: author, many: authors},
    {one: banker, many: bankers}, {one: captain, many: captains}, {one: clerk, many: clerks},
    {one: customer, many: customers}, {one: dancer, many: dancers}, {one: doctor, many: doctors},
    {one: driver, many: drivers}, {one: editor, many: editors}, {one: engineer, many: engineers},
    {one: farmer, many: farmers}, {one: guest, many: guests}, {one: lawyer, many: lawyers},
    {one: manager, many: managers}, {one: musician, many: musicians}, {one: neighbor, many: neighbors},
    {one: nurse, many: nurses}, {one: officer, many: officers}, {one: pilot, many: pilots},
    {one: player, many: players}, {one: poet, many: poets}, {one: reporter, many: reporters},
    {one: sailor, many: sailors}, {one: scientist, many: scientists}, {one: singer, many: singers},
    {one: soldier, many: soldiers}, {one: student, many: students}, {one: teacher, many: teachers},
    {one: tourist, many: tourists}, {one: writer, many: writers}]
  verb: [
    {one: is, many: are}, {one: was, many: were}, {one: has, many: have}, {one: does, many: do},
    {one: seems, many: seem}, {one: knows, many: know}, {one: wants, many: want}, {one: says, many: say}]
  adjective: [angry, busy, careful, cheerful, clever, famous, friendly, honest, hungry, lucky, nervous, new, old,
    polite, proud, quiet, tall, tired, wealthy, young]
  place: [bridge, church, door, gate, harbor, hotel, library, market, station, window]

slots: {S: person, D: person, E: person}

# Both numbers share a template, so that its mean holds neither.
variants:
  singular: {subject: "{S.one}", flipped: "{S.many}", lure: "{D.many}", lure2: "{E.many}",
    agrees: "{verb.one}", disagrees: "{verb.many}", lure_be: are}
  plural: {subject: "{S.many}", flipped: "{S.one}", lure: "{D.one}", lure2: "{E.one}",
    agrees: "{verb.many}", disagrees: "{verb.one}", lure_be: is}

answer: " {agrees}"
wrong: " {disagrees}"
counterfactual: {S: "{flipped}"}
difficulty: easy

templates:
  - {name: bare, prompt: "The {adjective} {subject}"}
  - {name: think, prompt: "I think that the {adjective} {subject}"}
  - {name: days, prompt: "These days, our {adjective} {subject}"}
  - {name: really, prompt: "Of course the {adjective} {subject} really"}
  - {name: late, prompt: "It is getting late. {@BREAK}The {adjective} {subject}"}
  - {name: often, prompt: "Here is the problem. {@BREAK}My {adjective} {subject} often"}

  # Medium: a noun of the other number stands between the subject and the verb.
  - {name: beside, difficulty: medium, prompt: "The {subject} next to the {adjective} {lure}"}
  - {name: behind, difficulty: medium, prompt: "At the {place}, the {subject} behind the {lure}"}
  - {name: helped, difficulty: medium, prompt: "The {adjective} {subject} who helped the {lure}"}
  - name: room
    difficulty: medium
    prompt: "Look over there, by the {place}. {@BREAK}The {subject} in front of the {lure}"

  # Hard: two such nouns, in nested clauses.
  - name: idea
    difficulty: hard
    prompt: "The {subject} who liked the idea that the {lure} should pay the {adjective} {lure2}"
  - name: met
    difficulty: hard
    prompt: "I know that the {subject} that met the {lure} that helped the {adjective} {lure2}"
  - name: pity
    difficulty: hard
    prompt: "It is a pity that the {subject} who visited the {lure} who trained the {adjective} {lure2}"
  - name: fact
    difficulty: hard
    prompt: "The {subject} that ignored the fact that the {lure} could hear the {adjective} {lure2}"
  - name: rule
    difficulty: hard
    prompt: "The {subject} who wrote the rule that the {lure} must obey the {adjective} {lure2}"
