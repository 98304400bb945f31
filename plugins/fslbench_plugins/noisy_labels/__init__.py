"""Methods that learn from wrong labels."""
