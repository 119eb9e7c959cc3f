"""Class rosters and the identity of each submission's owner."""
