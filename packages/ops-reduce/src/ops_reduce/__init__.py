"""trace, var, std, var_mean and unique. Call them through `registry.get`."""
