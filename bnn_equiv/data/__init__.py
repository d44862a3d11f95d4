"""Users' own data, from files, frames and arrays, as checked numbers. Nothing here imports JAX."""
