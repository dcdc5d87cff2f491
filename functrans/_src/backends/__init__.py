"""The back ends, which turn a Program into a function of plain arrays. `table` lists them."""
