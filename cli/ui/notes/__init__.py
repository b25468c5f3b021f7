"""What stands in and beside a run's diff: its ranges, the findings and comments, the evidence."""
