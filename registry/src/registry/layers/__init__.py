"""What can stand between a call and its kernel: DTensor, `torch.func`, tracing and autograd."""
