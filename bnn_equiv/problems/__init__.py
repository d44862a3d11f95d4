"""Learning problems: how options make one, and how a seed makes its datasets."""
