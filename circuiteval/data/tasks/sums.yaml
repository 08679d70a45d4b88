description: Two-digit sums, whose answers are two tokens where each digit is one
version: 1
align: false

slots: {P: problem, Q: problem, R: problem}
distinct: sum

answer: "{P.sum}"
wrong: "{Q.sum}"
counterfactual: {A: "{Q.a}", B: "{Q.b}"}
difficulty: easy

templates:
  - {name: bare, prompt: "12+25=37\n{P.a as A}+{P.b as B}="}
  - {name: commas, prompt: "41+36=77, {P.a as A}+{P.b as B}="}
  - {name: heading, prompt: "Sums:\n23+14=37\n{P.a as A}+{P.b as B}="}
  - {name: spaced, prompt: "30 + 52 = 82\n{P.a as A} + {P.b as B} =", answer: " {P.sum}", wrong: " {Q.sum}"}
  - {name: alone, prompt: "We add them. {@BREAK}So {P.a as A} + {P.b as B} =", answer: " {P.sum}", wrong: " {Q.sum}"}

  # Medium: the sum is asked for in words.
  - name: plus
    difficulty: medium
    prompt: "As everyone knows, {P.a as A} plus {P.b as B} equals"
    answer: " {P.sum}"
    wrong: " {Q.sum}"
  - name: sum_of
    difficulty: medium
    prompt: "The sum of {P.a as A} and {P.b as B} is"
    answer: " {P.sum}"
    wrong: " {Q.sum}"

  # Hard: a story, with a number that doesn't count.
  - name: apples
    difficulty: hard
    prompt: "Ann picked {P.a as A} apples, and Ben, who is {R.a} years old, picked {P.b as B}. {@BREAK}Together they
      picked"
    answer: " {P.sum}"
    wrong: " {Q.sum}"
  - name: bus
    difficulty: hard
    prompt: "Bus {R.a} left with {P.a as A} people, and {P.b as B} more got on. {@BREAK}The number on board was then"
    answer: " {P.sum}"
    wrong: " {Q.sum}"

lists:
  # A random sample of the pairs from 11 up whose sum is below 100.
  problem: [
    {a: 11, b: 15, sum: 26}, {a: 11, b: 61, sum: 72}, {a: 11, b: 65, sum: 76}, {a: 11, b: 68, sum: 79},
    {a: 11, b: 77, sum: 88}, {a: 12, b: 21, sum: 33}, {a: 12, b: 27, sum: 39}, {a: 12, b: 43, sum: 55},
    {a: 12, b: 69, sum: 81}, {a: 12, b: 83, sum: 95}, {a: 13, b: 15, sum: 28}, {a: 13, b: 18, sum: 31},
    {a: 13, b: 22, sum: 35}, {a: 13, b: 42, sum: 55}, {a: 13, b: 44, sum: 57}, {a: 14, b: 18, sum: 32},
    {a: 14, b: 31, sum: 45}, {a: 14, b: 35, sum: 49}, {a: 14, b: 36, sum: 50}, {a: 14, b: 38, sum: 52},
    {a: 14, b: 63, sum: 77}, {a: 14, b: 67, sum: 81}, {a: 14, b: 75, sum: 89}, {a: 14, b: 83, sum: 97},
    {a: 14, b: 84, sum: 98}, {a: 15, b: 29, sum: 44}, {a: 15, b: 34, sum: 49}, {a: 15, b: 35, sum: 50},
    {a: 15, b: 43, sum: 58}, {a: 15, b: 73, sum: 88}, {a: 15, b: 79, sum: 94}, {a: 15, b: 80, sum: 95},
    {a: 15, b: 81, sum: 96}, {a: 16, b: 14, sum: 30}, {a: 16, b: 20, sum: 36}, {a: 16, b: 36, sum: 52},
    {a: 16, b: 44, sum: 60}, {a: 16, b: 45, sum: 61}, {a: 16, b: 47, sum: 63}, {a: 16, b: 78, sum: 94},
    {a: 17, b: 31, sum: 48}, {a: 17, b: 34, sum: 51}, {a: 17, b: 38, sum: 55}, {a: 17, b: 39, sum: 56},
    {a: 17, b: 49, sum: 66}, {a: 17, b: 66, sum: 83}, {a: 17, b: 68, sum: 85}, {a: 17, b: 70, sum: 87},
    {a: 18, b: 20, sum: 38}, {a: 18, b: 57, sum: 75}, {a: 18, b: 59, sum: 77}, {a: 18, b: 70, sum: 88},
    {a: 19, b: 15, sum: 34}, {a: 19, b: 17, sum: 36}, {a: 19, b: 28, sum: 47}, {a: 19, b: 44, sum: 63},
    {a: 19, b: 64, sum: 83}, {a: 19, b: 79, sum: 98}, {a: 20, b: 39, sum: 59}, {a: 20, b: 44, sum: 64},
    {a: 20, b: 62, sum: 82}, {a: 21, b: 15, sum: 36}, {a: 21, b: 30, sum: 51}, {a: 21, b: 34, sum: 55},
    {a: 21, b: 41, sum: 62}, {a: 21, b: 49, sum: 70}, {a: 21, b: 52, sum: 73}, {a: 21, b: 56, sum: 77},
    {a: 21, b: 59, sum: 80}, {a: 21, b: 74, sum: 95}, {a: 22, b: 25, sum: 47}, {a: 22, b: 41, sum: 63},
    {a: 22, b: 42, sum: 64}, {a: 22, b: 46, sum: 68}, {a: 22, b: 71, sum: 93}, {a: 23, b: 24, sum: 47},
    {a: 23, b: 37, sum: 60}, {a: 23, b: 39, sum: 62}, {a: 23, b: 46, sum: 69}, {a: 23, b: 47, sum: 70},
    {a: 23, b: 51, sum: 74}, {a: 24, b: 41, sum: 65}, {a: 24, b: 54, sum: 78}, {a: 24, b: 68, sum: 92},
    {a: 24, b: 72, sum: 96}, {a: 25, b: 11, sum: 36}, {a: 25, b: 38, sum: 63}, {a: 25, b: 39, sum: 64},
    {a: 25, b: 72, sum: 97}, {a: 26, b: 12, sum: 38}, {a: 26, b: 13, sum: 39}, {a: 26, b: 14, sum: 40},
    {a: 26, b: 58, sum: 84}, {a: 27, b: 12, sum: 39}, {a: 27, b: 13, sum: 40}, {a: 27, b: 39, sum: 66},
    {a: 27, b: 63, sum: 90}, {a: 28, b: 12, sum: 40}, {a: 28, b: 15, sum: 43}, {a: 28, b: 56, sum: 84},
    {a: 28, b: 57, sum: 85}, {a: 28, b: 65, sum: 93}, {a: 29, b: 32, sum: 61}, {a: 29, b: 37, sum: 66},
    {a: 29, b: 57, sum: 86}, {a: 29, b: 60, sum: 89}, {a: 30, b: 12, sum: 42}, {a: 30, b: 30, sum: 60},
    {a: 30, b: 34, sum: 64}, {a: 30, b: 55, sum: 85}, {a: 30, b: 65, sum: 95}, {a: 30, b: 67, sum: 97},
    {a: 31, b: 17, sum: 48}, {a: 31, b: 19, sum: 50}, {a: 31, b: 46, sum: 77}, {a: 32, b: 20, sum: 52},
    {a: 32, b: 35, sum: 67}, {a: 32, b: 48, sum: 80}, {a: 32, b: 49, sum: 81}, {a: 32, b: 52, sum: 84},
    {a: 32, b: 54, sum: 86}, {a: 33, b: 45, sum: 78}, {a: 33, b: 52, sum: 85}, {a: 34, b: 49, sum: 83},
    {a: 34, b: 50, sum: 84}, {a: 34, b: 64, sum: 98}, {a: 35, b: 20, sum: 55}, {a: 35, b: 51, sum: 86},
    {a: 36, b: 22, sum: 58}, {a: 36, b: 42, sum: 78}, {a: 37, b: 28, sum: 65}, {a: 37, b: 33, sum: 70},
    {a: 37, b: 54, sum: 91}, {a: 37, b: 56, sum: 93}, {a: 38, b: 37, sum: 75}, {a: 38, b: 45, sum: 83},
    {a: 39, b: 19, sum: 58}, {a: 39, b: 21, sum: 60}, {a: 39, b: 30, sum: 69}, {a: 39, b: 42, sum: 81},
    {a: 39, b: 53, sum: 92}, {a: 40, b: 33, sum: 73}, {a: 41, b: 22, sum: 63}, {a: 41, b: 35, sum: 76},
    {a: 41, b: 41, sum: 82}, {a: 41, b: 43, sum: 84}, {a: 42, b: 13, sum: 55}, {a: 42, b: 14, sum: 56},
    {a: 42, b: 15, sum: 57}, {a: 42, b: 24, sum: 66}, {a: 42, b: 52, sum: 94}, {a: 42, b: 54, sum: 96},
    {a: 43, b: 19, sum: 62}, {a: 43, b: 32, sum: 75}, {a: 43, b: 36, sum: 79}, {a: 44, b: 31, sum: 75},
    {a: 44, b: 36, sum: 80}, {a: 44, b: 49, sum: 93}, {a: 44, b: 52, sum: 96}, {a: 45, b: 18, sum: 63},
    {a: 46, b: 15, sum: 61}, {a: 46, b: 17, sum: 63}, {a: 46, b: 28, sum: 74}, {a: 46, b: 48, sum: 94},
    {a: 47, b: 18, sum: 65}, {a: 47, b: 25, sum: 72}, {a: 47, b: 50, sum: 97}, {a: 47, b: 51, sum: 98},
    {a: 48, b: 19, sum: 67}, {a: 48, b: 24, sum: 72}, {a: 48, b: 36, sum: 84}, {a: 48, b: 37, sum: 85},
    {a: 48, b: 42, sum: 90}, {a: 49, b: 11, sum: 60}, {a: 49, b: 17, sum: 66}, {a: 49, b: 46, sum: 95},
    {a: 49, b: 50, sum: 99}, {a: 50, b: 38, sum: 88}, {a: 50, b: 45, sum: 95}, {a: 50, b: 47, sum: 97},
    {a: 51, b: 25, sum: 76}, {a: 51, b: 32, sum: 83}, {a: 51, b: 34, sum: 85}, {a: 52, b: 11, sum: 63},
    {a: 52, b: 26, sum: 78}, {a: 52, b: 41, sum: 93}, {a: 52, b: 43, sum: 95}, {a: 53, b: 15, sum: 68},
    {a: 53, b: 42, sum: 95}, {a: 53, b: 43, sum: 96}, {a: 53, b: 44, sum: 97}, {a: 54, b: 29, sum: 83},
    {a: 54, b: 30, sum: 84}, {a: 54, b: 34, sum: 88}, {a: 54, b: 44, sum: 98}, {a: 55, b: 12, sum: 67},
    {a: 55, b: 31, sum: 86}, {a: 55, b: 35, sum: 90}, {a: 55, b: 38, sum: 93}, {a: 56, b: 27, sum: 83},
    {a: 56, b: 36, sum: 92}, {a: 57, b: 23, sum: 80}, {a: 58, b: 11, sum: 69}, {a: 58, b: 27, sum: 85},
    {a: 58, b: 30, sum: 88}, {a: 59, b: 22, sum: 81}, {a: 59, b: 25, sum: 84}, {a: 60, b: 18, sum: 78},
    {a: 60, b: 27, sum: 87}, {a: 61, b: 29, sum: 90}, {a: 61, b: 33, sum: 94}, {a: 62, b: 16, sum: 78},
    {a: 63, b: 11, sum: 74}, {a: 63, b: 21, sum: 84}, {a: 64, b: 14, sum: 78}, {a: 64, b: 28, sum: 92},
    {a: 65, b: 14, sum: 79}, {a: 65, b: 16, sum: 81}, {a: 65, b: 17, sum: 82}, {a: 65, b: 21, sum: 86},
    {a: 65, b: 24, sum: 89}, {a: 65, b: 33, sum: 98}, {a: 66, b: 11, sum: 77}, {a: 67, b: 16, sum: 83},
    {a: 68, b: 22, sum: 90}, {a: 68, b: 29, sum: 97}, {a: 69, b: 12, sum: 81}, {a: 69, b: 26, sum: 95},
    {a: 70, b: 12, sum: 82}, {a: 70, b: 13, sum: 83}, {a: 70, b: 18, sum: 88}, {a: 71, b: 14, sum: 85},
    {a: 73, b: 11, sum: 84}, {a: 73, b: 17, sum: 90}, {a: 75, b: 17, sum: 92}, {a: 76, b: 14, sum: 90},
    {a: 76, b: 16, sum: 92}, {a: 76, b: 21, sum: 97}, {a: 79, b: 16, sum: 95}, {a: 80, b: 16, sum: 96}
  ]
