"""Payloads are JSON that names classes. Nothing is unpickled."""
