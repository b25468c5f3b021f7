"""The dashboard's buttons. Each calls the operation that its command calls."""
