# B²TPT with read-only vision prompts, on all of Caltech101
methods: [b2tpt-fast]
datasets: [caltech101]
cache: false
out: leaderboard/results/b2tpt-fast
