"""Upsampling, its backward passes and unfold_backward. Call them through `registry.get`."""
