# The B²TPT paper's Figure 2: accuracy by generations per batch
# The paper specifies neither the four datasets nor the swept values. These are Table 4's datasets.
datasets: [aircraft, imagenet-a, flowers102, caltech101]
methods: [zeroshot, b2tpt]
sweep:
  iterations: [1, 2, 3, 4, 5, 6]
out: results/figure2
