"""Sends model calls through the providers' batch APIs, under the ledger and budget of a run."""
