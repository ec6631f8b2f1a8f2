"""Local and S3 object stores, the ledger of model replies, and the published tables."""
