"""Frees the disk space of finished runs, for `loopd clean` and for `auto_clean`."""
