"""
### Evaluate models on a suite

Asks each model the suite's inference queries, grades the replies against exact answers, and publishes the tables.
Airflow has one such DAG for each file in `include/suites`.

- **To run it now**, press Trigger. The form can change the models and the budget. The schedule stays as it is.
- **To run it on the suite's `schedule`**, unpause the suite's other DAG, whose name starts with `schedule_`.
- **`check_drift` fails** when a model did worse than on earlier nights, or when answers are missing. The tables are
  published either way, and the task's log says which it was.
- **To fill in missing answers**, trigger it again with the run's ID under *Run to continue*, and a higher budget if
  that ran out. Clearing tasks is safe too: no reply is paid for twice.
"""

from pathlib import Path

from bayesmill.airflow.dags.evaluate import evaluation_dags

evaluation_dags(Path(__file__).parents[1] / "include/suites", docs=__doc__)
