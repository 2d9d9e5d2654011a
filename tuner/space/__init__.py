"""The configs worth trying for a kernel, as named knobs with a list of values each."""
