"""DUNT: few-shot learning from noisy tasks, with the help of unlabelled ones."""
