"""Methods that learn novel classes from a few shots, beside the base classes."""
