"""From chains to one record a dataset.

Each estimator implements `estimator.Estimator`, and composes an estimate of the errors with one of
the free entropy:

    name        the errors                        the free entropy
    exact       a sum over all weights            the same sum
    gp          a Gaussian process's, corrected   the same along the path
    surrogate   a surrogate's, corrected          the chain rule
    general     `errors.from_variance`            `path.integrated`
    annealing   `errors.from_variance`            `evidence.from_both_ways`
    mismatch    `errors.from_teacher`             `evidence.from_forward`
"""
