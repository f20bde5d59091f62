description: ImageNet (ILSVRC 2012), the validation set
layout: class-folders
images:
  - imagenet/images/val
  - ImageNet/val
  - imagenet/val
  - imagenet/ILSVRC/Data/CLS-LOC/val
  - imagenet-object-localization-challenge/ILSVRC/Data/CLS-LOC/val
  - ILSVRC/Data/CLS-LOC/val
  - imagenet/val_images
  - imagenet/data/val_images
  - imagenet-1k/val_images
  - imagenet-1k/data/val_images
  - val_images
  - val
train:
  - imagenet/images/train
  - ImageNet/train
  - imagenet/train
  - imagenet/ILSVRC/Data/CLS-LOC/train
  - imagenet-object-localization-challenge/ILSVRC/Data/CLS-LOC/train
  - ILSVRC/Data/CLS-LOC/train
  - imagenet/train_images
  - imagenet/data/train_images
  - imagenet-1k/train_images
  - imagenet-1k/data/train_images
  - train_images
  - train
flat_labels: LOC_val_solution.csv
example: n01440764/ILSVRC2012_val_00000293.JPEG
classes: 1000
size: 50000
per_class: 50
listing: 9d34de4c9e23443582206f0b1a8a223747becc104addbd819ae62bca884d0844
template: a photo of a {}.
tags: [imagenet]
as_displayed: false
source: https://image-net.org/
licence: None is stated in the sources of this card; see the dataset's own page.
citation: >-
  Deng, Dong, Socher, Li, Li and Fei-Fei. ImageNet: a large-scale hierarchical image database. CVPR, 2009.
manual:
  - >-
    Sign in at https://image-net.org/challenges/LSVRC/2012/2012-downloads.php and save ILSVRC2012_img_val.tar and
    ILSVRC2012_devkit_t12.tar.gz in {root}/imagenet/images. Move an invalid val directory elsewhere first.
  - >-
    Verify them and sort the images into class directories: python -c "import sys, torchvision;
    torchvision.datasets.ImageNet(sys.argv[1], 'val')" "{root}/imagenet/images"
  - >-
    For training only, add ILSVRC2012_img_train.tar and run that command with 'train' for 'val'.
class_names: imagenet_classes.yaml
