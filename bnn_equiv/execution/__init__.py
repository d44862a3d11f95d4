"""Devices, batches, compilation and memory, for chains and learners alike."""
