"""Errors, atomic files, processes, the terminal and large arrays."""
