"""Jacobi's method for small symmetric matrices. Call it as `registry.get("eigh")`."""
