"""Writes and delivers notifications."""
