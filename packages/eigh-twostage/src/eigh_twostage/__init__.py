"""Two-stage symmetric eigendecomposition. Call it as `registry.get("eigh")`."""
