description: ImageNet-Sketch
layout: class-folders
images: [imagenet-sketch/images, imagenet-sketch/sketch, ImageNet-Sketch/sketch, ImageNet-Sketch]
test_only: true
example: n01440764/<image>
classes: 1000
size: 50889
template: a photo of a {}.
tags: [imagenet, imagenet-shift]
as_displayed: false
source: https://github.com/HaohanWang/ImageNet-Sketch (the download is a mirror, held to the original's checksum)
licence: Its repository is under MIT; none is stated for the images.
citation: >-
  Wang, Ge, Lipton and Xing. Learning robust global representations by penalizing local predictive power. NeurIPS, 2019.
downloads:
  - url: https://huggingface.co/datasets/songweig/imagenet_sketch/resolve/main/data/ImageNet-Sketch.zip
    checksum: sha256:4d3ce6b82a7c48aabf14aeac105eb533e75707f152cc858f55bfc022031a72ed
    holds:
      images: sketch
class_names: imagenet_classes.yaml
