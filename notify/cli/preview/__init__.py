"""`notify preview` renders a notification to files."""
