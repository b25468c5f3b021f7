"""Reads the forges, once for `loopd sync` and again and again for the daemon."""
