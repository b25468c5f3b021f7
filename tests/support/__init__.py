"""What the tests share: scratch projects, stand-in servers and harnesses for the real engines."""
