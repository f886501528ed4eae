"""NumPy's rules for operators, dtypes and indices, carried out by the daemon's ops."""
