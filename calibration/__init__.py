"""Whether the error bars hold on random small models: scripts/python -m calibration --help"""
