description: ImageNetV2, matched frequency
layout: class-folders
images:
  - imagenetv2/imagenetv2-matched-frequency-format-val
  - imagenetv2-matched-frequency-format-val
  - ImageNetV2-matched-frequency
test_only: true
example: 0/<image>
classes: 1000
size: 10000
per_class: 10
template: a photo of a {}.
tags: [imagenet, imagenet-shift]
as_displayed: false
source: https://github.com/modestyachts/ImageNetV2
licence: None is stated in the sources of this card; see the dataset's own page.
citation: Recht, Roelofs, Schmidt and Shankar. Do ImageNet classifiers generalize to ImageNet? ICML, 2019.
downloads:
  - url: https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/main/imagenetv2-matched-frequency.tar.gz
    checksum: sha256:f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c
    holds:
      images: imagenetv2-matched-frequency-format-val
class_names: imagenet_classes.yaml
