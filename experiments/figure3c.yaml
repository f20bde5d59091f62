# The B²TPT paper's Figure 3(c): loss curves by population size
# The paper specifies no dataset, and no swept value except the default.
datasets: caltech101
methods: [zeroshot, b2tpt]
sweep:
  population: [10, 20, 30, 40, 50]
out: results/figure3c
