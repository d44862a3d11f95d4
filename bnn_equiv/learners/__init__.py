"""What people train in place of the Bayes predictor."""
