"""Methods for N-way K-shot episodes."""
