"""N-way K-shot episodes, clean or noisy."""
