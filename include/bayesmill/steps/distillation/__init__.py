"""The steps of a distillation."""
