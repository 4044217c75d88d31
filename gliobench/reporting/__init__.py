"""What people read: the leaderboard, reports, and tables for a paper. Nothing here imports torch."""
