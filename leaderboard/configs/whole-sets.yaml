# Methods that need one embedding an image, on all of Caltech101 and EuroSAT
methods: [zeroshot, b2tpt-plus, tda, onzeta, ecalp, stata, "stata:batch_size=all", adapt]
datasets: [caltech101, eurosat]
seeds: [0, 1, 2]
out: leaderboard/results/whole-sets
