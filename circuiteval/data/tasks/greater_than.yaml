description: Greater-than. A span of years must end later than it began
version: 1
multi_token: false
align: false

lists:
  event: [alliance, blockade, boom, conflict, crisis, decline, dispute, drought, dynasty, empire, exile, famine,
    feud, friendship, inquiry, journey, marriage, mission, occupation, peace, plague, rebellion, revolt, rivalry,
    siege, struggle, treaty, truce, voyage, war]
  century: 11..17
  year: 02..98  # the counterfactual starts in 01, and 99 has no later year
  early: 02..25
  late: 40..85
  ending: 00..99

slots: {XX: century, YY: year, ZZ: year}

answer: {each: "{ending}", after: YY}
wrong: {each: "{ending}"}
counterfactual: {YY: "01"}
difficulty: easy

templates:
  - {name: ran, prompt: "The {event} ran from the year {XX}{YY} until the year {XX}"}
  - {name: began, prompt: "The {event} began in the year {XX}{YY} and ended in the year {XX}"}
  - {name: went_on, prompt: "Their {event} went on from {XX}{YY} to {XX}"}
  - {name: between, prompt: "The {event} took place between the years {XX}{YY} and {XX}"}
  - {name: stretched, prompt: "A long {event} stretched from the year {XX}{YY} to the year {XX}"}
  - {name: records, prompt: "The records are clear. {@BREAK}The {event} continued from {XX}{YY} to {XX}"}

  # Medium: a clause or a sentence stands between the two years.
  - name: historians
    difficulty: medium
    prompt: "The {event}, which historians still argue about, began in {XX}{YY}, dragged on far longer than
      anyone had expected, and ended in {XX}"
  - name: winter
    difficulty: medium
    prompt: "The {event} started in the winter of {XX}{YY}, when the roads were closed by snow. {@BREAK}It did
      not come to an end until the year {XX}"
  - name: chronicle
    difficulty: medium
    prompt: "According to a chronicle that was kept at the abbey, the {event} lasted from {XX}{YY}, the year
      of the great flood, to {XX}"
  - name: king
    difficulty: medium
    prompt: "In {XX}{YY} the {event} began, though few people in the capital noticed it. {@BREAK}Many years
      later it was over, in {XX}"

  # Hard: an unrelated year follows the start.
  - name: tower
    difficulty: hard
    prompt: "The {event} began in {XX}{late as YY}, in a town whose tower dates from {XX}{early}, and lasted
      until {XX}"
    answer: {each: "{ending}", after: late}
  - name: born
    difficulty: hard
    prompt: "The {event} started in {XX}{late as YY}. The king of that time was born in {XX}{early}.
      {@BREAK}The {event} ended in {XX}"
    answer: {each: "{ending}", after: late}
  - name: misprint
    difficulty: hard
    prompt: "The {event} began in {XX}{YY}, and not, as one book wrongly claims, in {XX}{ZZ}. {@BREAK}It
      lasted until {XX}"
  - name: other
    difficulty: hard
    prompt: "The {event} that began in {XX}{YY}, unlike the quarrel that began in {XX}{ZZ}, went on for years,
      until {XX}"
