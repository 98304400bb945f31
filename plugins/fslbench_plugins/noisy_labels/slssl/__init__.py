"""SLSSL: set-level self-supervised learning from noisy labels (Lin 2023, chapter 5)."""
