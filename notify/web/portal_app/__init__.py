"""The portal: what recipients, and their providers, reach."""
