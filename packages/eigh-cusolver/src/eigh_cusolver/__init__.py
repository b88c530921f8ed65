"""cuSOLVER's batched Hermitian eigensolver. Call it as `registry.get("eigh")`."""
