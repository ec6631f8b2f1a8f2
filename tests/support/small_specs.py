"""A suite and a study that run in a second with no key, written into a directory."""

import shutil

from support.programs import PROJECT

ARTICLE_ANSWER = 0.7899679579812788
SUITE = """
name: small
models: [{model}]
backend: {backend}
networks:
  - file: diamond.bif
    queries:
      - {{target: {{V3: s1}}, given: {{V1: s0}}}}
"""
STUDY = """
name: small
population: adults
teacher: python/small_teacher:answer
context: {{file: us-adult-citizens-2018.csv, attributes: [sex, region, age], weight: people}}
training: {{multiple: 4, holdout: 6, reverse_holdout: 0, families: [{family}]}}
questions:
  - {{name: agrees, text: "Do you agree?", options: [Yes, No]}}
"""
# Agreement is 0.8 for women in the West and 0.3 for everyone else, which main effects cannot express.
TEACHER = """
def answer(question, profiles):
    yes = 0.3 + 0.5 * ((profiles["sex"] == "Female") & (profiles["region"] == "West"))
    return list(zip(yes, 1 - yes))
"""


def write_small_specs(directory, model="baseline/exact", backend="pgmpy", family="main_effects"):
    (directory / "suite.yaml").write_text(SUITE.format(model=model, backend=backend))
    (directory / "study.yaml").write_text(STUDY.format(family=family))
    (directory / "small_teacher.py").write_text(TEACHER)
    shutil.copy(PROJECT / "include/suites/diamond.bif", directory)
    shutil.copy(PROJECT / "include/studies/us-adult-citizens-2018.csv", directory)
