"""Plans a sequence of Triton launches once for a shape, then replays it cheaply. Imports Triton."""

from registry.launch.arguments import Matrices, Pointer
from registry.launch.compiler import compile_launches
from registry.launch.plan import Plan
from registry.launch.replay import Replay

__all__ = ["Matrices", "Plan", "Pointer", "Replay", "compile_launches"]
