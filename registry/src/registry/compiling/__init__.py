"""`torch.compile`: each call becomes one operator, which selects when it runs."""
