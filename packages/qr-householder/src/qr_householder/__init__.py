"""Batched Householder QR. Call it as `registry.get("geqrf")`.

The building blocks are in `panel`, `t_factor`, `block_reflector` and `product`. They import Triton,
so they are not imported here.
"""
