"""One module for each command, or pair of them. Each is loaded only when it is used."""
