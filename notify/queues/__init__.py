"""This package holds the queue: the store's own table, the outbox, and the drivers for brokers."""
