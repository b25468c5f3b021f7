"""Commands and terminal views. This layer parses, calls and prints."""
