# The B²TPT paper's Figure 3(b): loss curves by intrinsic dimension
# The paper specifies no dataset, and no swept value except the default.
datasets: caltech101
methods: [zeroshot, b2tpt]
sweep:
  text_dim+vision_dim: [50, 100, 200, 300, 400]  # Each value is half of the paper's intrinsic dimension.
out: results/figure3b
