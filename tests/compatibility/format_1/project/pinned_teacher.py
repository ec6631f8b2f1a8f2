def get_probabilities(question, profiles):
    yes = 0.3 + 0.2 * (profiles["sex"] == "F") + 0.3 * (profiles["region"] == "West")
    return list(zip(yes, 1 - yes, strict=True))
