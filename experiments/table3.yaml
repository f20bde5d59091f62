# The B²TPT paper's Table 3: seven methods on the ten cross-datasets
datasets: cross-dataset
methods:
  - zeroshot
  - coop:checkpoint=checkpoints/coop-imagenet.safetensors
  - cocoop:checkpoint=checkpoints/cocoop-imagenet.safetensors
  - tpt
  - ctpt
  - b2tpt
train:
  - {method: "coop:context=a photo of a", dataset: imagenet, shots: 16, output: checkpoints/coop-imagenet.safetensors}
  - {method: cocoop, dataset: imagenet, shots: 16, output: checkpoints/cocoop-imagenet.safetensors}
also:
  # DiffTPT's published scores are on 1,000 images per dataset. Full datasets would need millions of generated views.
  - {methods: [zeroshot, difftpt], limit: 1000}
out: results/table3
