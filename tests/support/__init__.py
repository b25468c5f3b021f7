"""What the tests share: scratch projects, stand-in servers and rigs for the real engines."""
