"""`notify preview` renders a notification to files, or to a browser."""
