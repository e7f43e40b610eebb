"""This package renders mail: Markdown, templates and the theme."""
