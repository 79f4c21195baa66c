"""Simulated plates with exact labels. They give training its variety and prove no accuracy."""

from .cut_outs import cut_out_colonies
from .plate import SimulatedPlate, simulate_plate

__all__ = ["SimulatedPlate", "cut_out_colonies", "simulate_plate"]
