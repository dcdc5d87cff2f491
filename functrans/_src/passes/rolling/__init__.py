"""Finding the Python loops in a traced Program, and making scans of them.

`repeats` proposes stretches of equations that look alike. `stretch` checks how each of their operands is defined, and
that check alone makes the result right. `padding` gives slices of changing length one shape, `stacks` joins the values
that pass between loops, and `finishing` tidies the bodies.
"""

from functrans._src.passes.rolling.rounds import WORTH_ROLLING as WORTH_ROLLING, roll as roll
