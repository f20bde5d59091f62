# The B²TPT paper's Figure 3(a): each batch's accuracy by vision prompt length
# The paper specifies no dataset, and no swept value except the default.
datasets: caltech101
methods: [zeroshot, b2tpt]
sweep:
  vision_length: [1, 3, 5, 7, 9]
out: results/figure3a
