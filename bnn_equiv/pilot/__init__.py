"""Short trial runs that settle whatever the options leave open."""
