"""What every run has: its context, budget, loop, progress, checkpoints and signals."""
