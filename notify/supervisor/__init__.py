"""The supervisor keeps worker processes running."""
