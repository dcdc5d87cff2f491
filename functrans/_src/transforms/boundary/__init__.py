"""Where the user's arguments and results meet the engine."""
