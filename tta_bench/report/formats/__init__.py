"""The output formats of a leaderboard."""
