"""This package composes and sends text messages."""
