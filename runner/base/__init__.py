"""The context of a run, and the small pieces that the rest of `runner` shares."""
