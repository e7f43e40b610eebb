"""The SMTP provider."""
