"""Pixels and measurements in, an assessment out."""
