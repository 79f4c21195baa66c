"""Petri dishes: finding them, judging them, dilution arithmetic and simulated plates."""
