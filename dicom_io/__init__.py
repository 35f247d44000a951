"""Listening, reading photographs and measurements, writing and sending results."""
