"""What every run has: its context, budget, progress, checkpoints and signals."""
