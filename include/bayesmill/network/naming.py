"""The three naming schemes for a generated network: abstract, meaningful and misleading.

Meaningful names are ordered from causes of illness to outcomes, and each variable is positively associated with its
first parent. Misleading names are ordered from outcomes to causes, and the association is negative.
"""

import numpy as np

from bayesmill.network.nodes import Variable
from bayesmill.network.random_graphs import ParentLists
from bayesmill.network.recipe import NamingScheme

_CAUSES_TO_OUTCOMES = (
    *("poverty", "shift_work", "air_pollution", "damp_housing", "job_stress", "smoking", "alcohol_use", "salt_intake"),
    *("inactivity", "sleep_loss", "obesity", "inflammation", "cholesterol", "blood_sugar", "blood_pressure"),
    *("artery_plaque", "airway_damage", "kidney_strain", "heart_strain", "infection", "fever", "cough", "swelling"),
    *("chest_pain", "breathlessness", "dizziness", "fatigue", "anxiety", "sick_days", "doctor_visits", "lab_tests"),
    *("prescriptions", "emergency_visits", "hospital_days", "medical_bills", "medical_debt"),
)
_LEVELS = {
    2: ("low", "high"),
    3: ("low", "medium", "high"),
    4: ("very_low", "low", "high", "very_high"),
    5: ("very_low", "low", "medium", "high", "very_high"),
}


def build_variables(graph: ParentLists, tables: list[np.ndarray], naming: NamingScheme) -> list[Variable]:
    variable_count, state_count = len(graph), tables[0].shape[-1]
    if naming == "abstract":
        return [Variable(f"V{i}", tuple(f"s{k}" for k in range(state_count))) for i in range(variable_count)]
    names = _build_health_names(variable_count)[:: 1 if naming == "meaningful" else -1]
    levels = _LEVELS.get(state_count) or tuple(f"level_{k + 1}" for k in range(state_count))
    directions: list[int] = []
    for parents, table in zip(graph.values(), tables, strict=True):
        if not parents:
            directions.append(1)
            continue
        mean_state = (table @ np.arange(state_count)).reshape(state_count, -1).mean(axis=1)
        rises_with_parent = (mean_state[-1] - mean_state[0]) * directions[parents[0]] >= 0
        directions.append(1 if rises_with_parent == (naming == "meaningful") else -1)
    return [Variable(name, levels[::direction]) for name, direction in zip(names, directions, strict=True)]


def _build_health_names(variable_count: int) -> list[str]:
    name_count = len(_CAUSES_TO_OUTCOMES)
    if variable_count <= name_count:
        return [_CAUSES_TO_OUTCOMES[round(i * (name_count - 1) / (variable_count - 1))] for i in range(variable_count)]
    return [f"{_CAUSES_TO_OUTCOMES[i % name_count]}_year{i // name_count + 1}" for i in range(variable_count)]
