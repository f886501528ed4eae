"""Exchanging data with PyTorch, JAX, pandas, Arrow and Polars, none of which `import tensord` loads."""
