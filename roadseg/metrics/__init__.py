"""Accuracy metrics for road networks and masks."""
