name: the B²TPT paper
source: Meng, Cui, Dai and Gong, AAAI 2025. Top-1 accuracy in percent, with ViT-B/16.
caveats:
  - >-
    The released code picks each batch's best B²TPT candidate with the true labels. Compare the B²TPT rows with the
    label-picked diagnostic, and not with a ranked accuracy.
methods:
  CLIP: zeroshot
  CoOp: coop
  CoCoOp: cocoop
  TPT: tpt
  DiffTPT: difftpt
  C-TPT: ctpt
  B²TPT: b2tpt
  B²TPT, zero-shot pseudo-labels: b2tpt
  B²TPT, CoC pseudo-labels: b2tpt
tables:
  - title: Table 2
    columns: [imagenet, imagenet-a, imagenet-v2, imagenet-r, imagenet-sketch, Average, OOD average]
    rows:
      CLIP: [66.73, 47.87, 60.86, 73.98, 46.09, 59.11, 57.20]
      CoOp: [71.51, 49.71, 64.20, 75.21, 47.99, 61.72, 59.28]
      CoCoOp: [71.02, 50.63, 64.07, 76.18, 48.75, 62.13, 59.91]
      TPT: [68.98, 54.77, 63.45, 77.06, 47.94, 62.44, 60.81]
      DiffTPT: [70.30, 55.68, 65.10, 75.00, 46.80, 62.28, 60.52]
      C-TPT: [69.30, 52.90, 63.40, 78.00, 48.50, 62.42, 60.70]
      B²TPT: [69.57, 55.26, 65.40, 78.64, 49.53, 63.68, 62.21]
    caveats:
      - &supervised CoOp and CoCoOp are supervised, with 16 ImageNet shots a class. The paper quotes their figures.
      - &subsets The DiffTPT row follows DiffTPT's own figures, which are for 1,000 images a dataset.
      - DiffTPT's averages are as printed. Its cells give 62.58 and 60.65.
  - title: Table 3
    columns: [flowers102, dtd, pets, cars, ucf101, caltech101, food101, sun397, aircraft, eurosat, Average]
    rows:
      CLIP: [67.44, 44.27, 88.25, 65.48, 65.13, 93.35, 83.65, 62.59, 23.67, 42.01, 63.58]
      CoOp: [68.71, 41.92, 89.14, 64.51, 66.55, 93.70, 85.30, 64.14, 18.47, 46.39, 63.88]
      CoCoOp: [70.85, 45.45, 90.46, 64.90, 68.44, 93.79, 83.97, 66.89, 22.29, 39.23, 64.63]
      TPT: [68.98, 47.75, 87.79, 66.87, 68.04, 94.16, 84.67, 65.50, 24.78, 42.44, 65.10]
      DiffTPT: [70.10, 47.00, 88.22, 67.10, 68.22, 92.49, 87.23, 65.74, 25.60, 43.13, 65.47]
      C-TPT: [69.90, 46.80, 87.40, 66.70, 66.70, 94.10, 84.50, 66.00, 23.90, 48.70, 65.47]
      B²TPT: [74.83, 51.18, 92.69, 68.99, 73.21, 96.96, 91.32, 70.59, 32.13, 46.80, 69.87]
    caveats:
      - *supervised
      - *subsets
      - DiffTPT's average is as printed. Its cells give 65.48.
  - title: Table 4
    columns: [aircraft, imagenet-a, flowers102, caltech101, Average]
    rows:
      CLIP: [23.67, 47.87, 67.44, 93.35, 58.08]
      B²TPT, zero-shot pseudo-labels: [30.89, 54.48, 73.77, 96.27, 63.85]
      B²TPT, CoC pseudo-labels: [32.13, 55.26, 74.83, 96.96, 64.80]
    caveats: []
