# The B²TPT paper's Table 4: zero-shot pseudo-labels against consistent-or-confident ones
datasets: [aircraft, imagenet-a, flowers102, caltech101]
methods: [zeroshot, b2tpt]
sweep:
  pseudo_labels: [zeroshot, coc]
out: results/table4
