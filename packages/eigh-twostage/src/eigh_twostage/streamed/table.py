"""What the launches of the reduction hand to each other.

Step k leaves t, the part of column k under its subdiagonal entry. The pass that follows leaves
shares of A t, and terms of t* A t. Whatever a launch both reads and writes has a column for the
even steps and one for the odd.
"""

from triton.experimental.gluon import language as gl

# Columns of the complex table, which has a row for each of the matrix's.
TAILS, SUBDIAGONAL = gl.constexpr(0), gl.constexpr(2)
V, W, SHARES = gl.constexpr(3), gl.constexpr(4), gl.constexpr(5)

# Columns of the real one, which has a row for each program: terms of t* t and of t* A t.
SQUARES, ENERGIES, SUM_COLUMNS = gl.constexpr(0), gl.constexpr(2), 4
