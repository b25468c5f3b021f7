"""Creates and drives one run: the operations, the driver loop, the phases and their prompts."""
