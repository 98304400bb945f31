"""Recognising base and novel classes together, from a few shots of each novel one."""
