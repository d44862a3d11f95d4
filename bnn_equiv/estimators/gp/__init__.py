"""The estimator `gp`: a Gaussian process's value, plus a small remainder from chains."""
