"""From plate counts to CFU/mL."""
