"""The papers' networks, the layers they share, and what every network promises."""
