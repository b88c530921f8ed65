"""tril, triu and their in-place forms. Call them through `registry.get`."""
