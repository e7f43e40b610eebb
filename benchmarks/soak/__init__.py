"""A long run on PostgreSQL under many faults, checked by a ledger at the receivers."""
