"""What loopd reads and writes on a forge."""
