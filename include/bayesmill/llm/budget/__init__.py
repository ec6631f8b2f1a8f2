"""A run's spending cap: leases on it, its accounts, prices and cost estimates."""
