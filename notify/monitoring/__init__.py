"""Monitoring is what operators see and control."""
