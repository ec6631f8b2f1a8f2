# A small study that runs in a few minutes with no key. The local model is too small for research
# use. us-adult-citizens-2018.md credits the context table.
name: demo
seed: 1
population: adult citizens of the United States
teacher: local/HuggingFaceTB/SmolLM2-360M-Instruct
context:
  file: us-adult-citizens-2018.csv
  attributes: [region, sex, age, education]
  weight: people
  ordinal:
    age: [18-29, 30-39, 40-49, 50-59, 60-69, 70+]
    education: [Less than high school, High school, Some college, Bachelor's degree, Postgraduate degree]
training: {multiple: 2, holdout: 20, reverse_holdout: 30}
questions:
  - name: party
    text: Are you a Democrat, a Republican or an independent?
    options: [Democrat, Republican, Independent]
  - name: uses_ai
    text: Have you used an AI chatbot in the past month?
    options: [Yes, No]
    topline: {Yes: 40%, No: 60%}    # fictional, to show calibration
  - name: ai_helpful
    text: Was the chatbot helpful?
    options: [Yes, No]
    ask_if: {uses_ai: [Yes]}
  - name: ai_rules
    text: Does AI need more regulation or less?
    options: [More, Less, Not sure]
