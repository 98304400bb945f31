"""Tables and figures from records. Nothing here imports torch."""
