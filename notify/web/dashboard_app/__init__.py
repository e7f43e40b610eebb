"""The dashboard, and what monitors read."""
