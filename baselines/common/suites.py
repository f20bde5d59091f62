"""The names of the datasets in the cross-dataset benchmark."""

CROSS_DATASET_SUITE = (
    "flowers102",
    "dtd",
    "pets",
    "cars",
    "ucf101",
    "caltech101",
    "food101",
    "sun397",
    "aircraft",
    "eurosat",
)
