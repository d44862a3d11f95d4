"""From chains to one record a dataset. Each estimator implements `estimator.Estimator`."""
