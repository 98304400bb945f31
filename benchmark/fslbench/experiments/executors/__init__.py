"""Where the runs of a sweep or study train."""
