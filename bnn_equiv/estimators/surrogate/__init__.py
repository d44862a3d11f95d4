"""The estimator `surrogate`: a cheap predictor's loss, less a small remainder from chains."""
