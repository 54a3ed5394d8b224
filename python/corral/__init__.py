"""The Python side of Corral. Every job can import it, with nothing installed."""

__version__ = "0.1.0"
