"""This adapter serves Django's ORM."""
