"""Running methods on protocols: one run, or a study of many."""
