"""This package sends SMS through Vonage."""
