"""Studies, and how they are kept. Neither needs torch."""
