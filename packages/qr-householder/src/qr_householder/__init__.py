"""Batched Householder QR. Call it as `registry.get("geqrf")`.

Its modules are building blocks for other plugins too. They import Triton, so none is imported here.
"""
