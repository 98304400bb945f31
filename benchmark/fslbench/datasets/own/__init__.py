"""A user's own images: class folders, or a table of paths and labels."""
