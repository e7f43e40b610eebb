"""The delivery pipeline: check, render, send and record."""
