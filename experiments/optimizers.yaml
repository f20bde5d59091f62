# B²TPT with each of the six optimizers
datasets: [caltech101, eurosat]
methods: [zeroshot, b2tpt]
sweep:
  optimizer: [cma, diagonal-cma, de, pso, one-plus-one, random-search]
out: results/optimizers
