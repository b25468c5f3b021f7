"""The PostgreSQL database that several machines share."""
