"""Plans: their model, and the parser that reads one from Markdown."""
