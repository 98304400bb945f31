"""DivideMix (Li, Socher and Hoi 2020), and the methods built on it."""
