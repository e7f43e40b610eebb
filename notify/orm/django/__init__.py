"""The adapter for Django's ORM."""
