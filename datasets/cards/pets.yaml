description: Oxford-IIIT Pet breeds, CoOp's test split
layout: split-file
images: [oxford_pets/images, OxfordPets/images, OxfordPets, oxford-iiit-pet/images]
split: oxford_pets/split_zhou_OxfordPets.json
example: Abyssinian_201.jpg
classes: 37
size: 3669
listing: d5eb5b9958a8c538849664ec5c5efb13f168b37b505ba7175a26f21376a0e5d7
template: a photo of a {}, a type of pet.
as_displayed: false
source: https://www.robots.ox.ac.uk/~vgg/data/pets/
licence: CC BY-SA 4.0; the images' owners keep their copyright.
citation: Parkhi, Vedaldi, Zisserman and Jawahar. Cats and dogs. CVPR, 2012.
downloads:
  - url: https://raw.githubusercontent.com/YBZh/DMN/c6c218c70ebbc701b31cc3d7f7b9597117daad8e/data/data_splits/split_zhou_OxfordPets.json
    checksum: sha256:d7f3ffe65b3919f95132e51422894ae18686b83c331fd8c0adcdc3dc2de6301e
    holds:
      split: .
  - url: https://thor.robots.ox.ac.uk/~vgg/data/pets/images.tar.gz
    checksum: sha256:67195c5e1c01f1ab5f9b6a5d22b8c27a580d896ece458917e61d459337fa318d
    holds:
      images: images
class_names: [
  abyssinian, american_bulldog, american_pit_bull_terrier, basset_hound, beagle, bengal, birman, bombay, boxer,
  british_shorthair, chihuahua, egyptian_mau, english_cocker_spaniel, english_setter, german_shorthaired,
  great_pyrenees, havanese, japanese_chin, keeshond, leonberger, maine_coon, miniature_pinscher, newfoundland, persian,
  pomeranian, pug, ragdoll, russian_blue, saint_bernard, samoyed, scottish_terrier, shiba_inu, siamese, sphynx,
  staffordshire_bull_terrier, wheaten_terrier, yorkshire_terrier,
]
