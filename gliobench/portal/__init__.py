"""To the organisers' portals and back: submissions, and the scores they return. Torch is not imported."""
