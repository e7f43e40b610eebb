"""This adapter serves SQLAlchemy's ORM."""
