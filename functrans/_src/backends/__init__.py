"""The back ends, which turn a Program into a function of plain arrays. `native` is imported only when used."""
