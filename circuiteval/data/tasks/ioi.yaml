description: Indirect object identification. Of two people, name the one who isn't the subject
version: 1
multi_token: false
align: false

lists:
  name: [
    Aaron, Adam, Alan, Alex, Alice, Amanda, Amy, Andrew, Anna, Anthony, Barbara, Ben, Brian, Carl, Carol,
    Charles, Chris, Claire, Daniel, David, Diana, Edward, Elizabeth, Emily, Emma, Eric, Frank, Gary, George,
    Hannah, Harry, Helen, Henry, Ian, Jack, Jacob, James, Jane, Jason, Jennifer, Jessica, John, Jonathan,
    Joseph, Julia, Karen, Kate, Kevin, Laura, Linda, Lisa, Lucy, Luke, Margaret, Maria, Martin, Mary, Matthew,
    Michael, Michelle, Nancy, Nathan, Nicole, Oliver, Patrick, Paul, Peter, Rachel, Rebecca, Richard, Robert,
    Ruth, Ryan, Sam, Sarah, Scott, Simon, Sophie, Stephen, Susan, Thomas, Tim, Tom, Victor, William]
  place: [airport, bank, beach, cafe, church, farm, hotel, lake, library, market, museum, park, stadium, theater]
  thing: [bag, blanket, book, bottle, camera, card, coin, cookie, hat, key, letter, map, pen, sandwich, towel]

slots: {IO: name, S: name, X: name, Y: name, Z: name}

variants:
  ABBA: {first: "{IO}", second: "{S}"}
  BABA: {first: "{S}", second: "{IO}"}

answer: " {IO}"
wrong: " {S}"
counterfactual: {IO: "{X}", S1: "{Y}", S2: "{Z}"}
counterfactuals:
  fresh_names: {description: three fresh names}
  s2_io_flip: {description: the indirect object in S2's place, counterfactual: {S2: "{IO}"}}
difficulty: easy

templates:
  - name: reached
    prompt: "Once {first} and {second} reached the {place}, {S} handed a {thing} to"
  - name: leaving
    prompt: "As {first} and {second} were leaving the {place}, {S} gave a {thing} to"
  - name: walked
    prompt: "Before {first} and {second} walked into the {place}, {S} passed a {thing} to"
  - name: sat
    prompt: "While {first} and {second} sat outside the {place}, {S} offered a {thing} to"
  - name: met
    prompt: "When {first} and {second} met near the {place}, {S} showed a {thing} to"
  - name: drove
    prompt: "Yesterday {first} and {second} drove to the {place}, where {S} lent a {thing} to"
  - name: returned
    prompt: "After {first} and {second} returned from the {place}, {S} sent a {thing} to"
  - name: stopped
    prompt: "Today {first} and {second} stopped at the {place}, and {S} tossed a {thing} to"
  - name: visited
    prompt: "On Monday, {first} and {second} visited the {place}. {@BREAK}{S} gave a {thing} to"
  - name: waited
    prompt: "That morning {first} and {second} waited by the {place}. {@BREAK}{S} handed a {thing} to"
  - name: toured
    prompt: "Last week {first} and {second} toured the {place}. {@BREAK}Then {S} passed a {thing} to"
  - name: spent
    prompt: "So {first} and {second} spent an hour at the {place}. {@BREAK}{S} offered a {thing} to"
  - name: arrived
    prompt: "At noon, {first} and {second} arrived at the {place}. {@BREAK}{S} brought a {thing} to"
  - name: chatted
    prompt: "One day {first} and {second} chatted in the {place}. {@BREAK}Later {S} sent a {thing} to"
  - name: ran
    prompt: "In the evening {first} and {second} ran to the {place}. {@BREAK}{S} threw a {thing} to"
  - name: found
    prompt: "At last {first} and {second} found the {place}. {@BREAK}There {S} gave a {thing} to"

  # Medium: more words, and a clause, between the names and the answer.
  - name: rain
    difficulty: medium
    prompt: "When {first} and {second} got to the {place}, it had been raining for hours and the streets were
      empty. {@BREAK}{S}, who had packed for the trip, handed a {thing} to"
  - name: crowd
    difficulty: medium
    prompt: "On Friday {first} and {second} went to the {place}, which was far more crowded than usual.
      {@BREAK}After a long wait, {S} opened a suitcase and gave a {thing} to"
  - name: bus
    difficulty: medium
    prompt: "Although {first} and {second} had missed the last bus and had to walk all the way to the {place},
      {S} was in a good mood and offered a {thing} to"
  - name: years
    difficulty: medium
    prompt: "For years {first} and {second} had talked about seeing the {place}, and in the spring they went.
      {@BREAK}On the way home {S} took out a {thing} and passed it to"
  - name: closed
    difficulty: medium
    prompt: "By the time {first} and {second} came to the {place}, the gates that faced the road were locked.
      {@BREAK}{S} sighed, sat down on the steps, and showed a {thing} to"
  - name: photo
    difficulty: medium
    prompt: "While {first} and {second}, who had not spoken since the summer, were taking photos of the
      {place}, {S} suddenly turned around and threw a {thing} to"

  # Hard: the indirect object is mentioned again, so that both names are repeated.
  - name: tired
    difficulty: hard
    prompt: "On Sunday {first} and {second} walked to the {place}. {IO as IO2} was tired and sat down on a
      bench. {@BREAK}{S} gave a {thing} to"
    counterfactual: &twice {IO: "{X}", IO2: "{X}", S1: "{Y}", S2: "{Z}"}
  - name: late
    difficulty: hard
    prompt: "After {first} and {second} had agreed to meet at the {place}, {IO as IO2} showed up an hour late,
      but {S} still offered a {thing} to"
    counterfactual: *twice
  - name: car
    difficulty: hard
    prompt: "This morning {first} and {second} drove to the {place}. {IO as IO2} parked the car, and
      {IO as IO3} got out first. {@BREAK}Then {S} tossed a {thing} to"
    counterfactual: &thrice {IO: "{X}", IO2: "{X}", IO3: "{X}", S1: "{Y}", S2: "{Z}"}
  - name: cold
    difficulty: hard
    prompt: "Last night {first} and {second} stood outside the {place}. {IO as IO2} was cold. {IO as IO3}
      wanted to go home. {@BREAK}{S} offered a {thing} to"
    counterfactual: *thrice
  - name: watched
    difficulty: hard
    prompt: "When {first} and {second} were alone at the {place}, {IO as IO2} watched as {S} handed a {thing}
      to"
    counterfactual: *twice
  - name: asked
    difficulty: hard
    prompt: "At the {place}, {first} and {second} were alone. {@BREAK}{IO as IO2} asked {S} to give the
      {thing} back to"
    counterfactual: *twice
  - name: took
    difficulty: hard
    prompt: "When {first} and {second} met at the {place}, {IO as IO2} took a seat while {S} passed a {thing}
      to"
    counterfactual: *twice
