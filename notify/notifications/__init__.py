"""This package plans, delivers and logs notifications, and keeps inboxes and preferences."""
