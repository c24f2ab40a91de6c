"""From the arguments of `fit` and `fit_many` to models and their audits."""
