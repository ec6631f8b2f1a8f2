"""Operations on a network that call no model: populations, calibration, steering, crosstabs and exports."""
