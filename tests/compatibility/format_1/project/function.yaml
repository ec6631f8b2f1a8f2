name: function
seed: 5
population: adults
teacher: python/pinned_teacher:get_probabilities
context: {file: cells.csv, attributes: [region, sex, age], weight: people}
training: {holdout: 4, reverse_holdout: 0}
questions:
  - {name: agrees, text: "Do you agree?", options: [Yes, No]}
