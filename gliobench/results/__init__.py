"""What a run leaves behind, and the leaderboard made from that. Nothing here imports torch."""
