"""Learning from labels of which some are wrong."""
