"""Rendering of mail: Markdown, templates and the theme."""
