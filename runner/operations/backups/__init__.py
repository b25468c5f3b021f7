"""Backs up a home, and restores or repairs one."""
