"""The parts that an app builds from its settings."""
