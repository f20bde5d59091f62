# Tent, which encodes each image with its own weights, on all of Caltech101 and EuroSAT
methods: [tent]
datasets: [caltech101, eurosat]
seeds: [0, 1, 2]
out: leaderboard/results/tent
