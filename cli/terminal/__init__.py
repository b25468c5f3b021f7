"""What commands print and ask: progress, summaries, reports and questions."""
