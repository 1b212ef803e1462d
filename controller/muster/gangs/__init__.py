"""A Workload as the gang that the solver places, and a plan as what Kueue passes on to the pods."""
