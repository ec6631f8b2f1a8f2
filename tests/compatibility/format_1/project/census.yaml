name: census
seed: 3
population: adults
teacher: fake/teacher
budget: {usd: 5}
context: {file: cells.csv, attributes: [region, sex, age], weight: people}
training: {holdout: 4, reverse_holdout: 6}
questions:
  - {name: uses_ai, text: "Have you used a chatbot?", options: [Yes, No], topline: {Yes: 40%, No: 60%}}
  - name: helpful
    text: How helpful was it?
    options: [Not at all, Somewhat, Very]
    ordinal: true
    ask_if: {uses_ai: [Yes]}
  - {name: rules, text: "More rules or fewer?", options: [More, Same, Fewer]}
