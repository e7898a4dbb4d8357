"""Does this pod fit here, and if not, why? No I/O and no clock."""
