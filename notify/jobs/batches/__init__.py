"""Chains and batches."""
