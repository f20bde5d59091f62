description: Describable Textures, CoOp's test split
layout: split-file
images: [dtd/images, DTD/images]
split: dtd/split_zhou_DescribableTextures.json
example: banded/banded_0060.jpg
classes: 47
size: 1692
listing: 318d8a9c4acdb584568fee94ccc65a9e64408603281be19f847eb04cdd601a0f
template: '{} texture.'
as_displayed: false
source: https://www.robots.ox.ac.uk/~vgg/data/dtd/
licence: None is stated in the sources of this card; see the dataset's own page.
citation: Cimpoi, Maji, Kokkinos, Mohamed and Vedaldi. Describing textures in the wild. CVPR, 2014.
downloads:
  - url: https://raw.githubusercontent.com/YBZh/DMN/c6c218c70ebbc701b31cc3d7f7b9597117daad8e/data/data_splits/split_zhou_DescribableTextures.json
    checksum: sha256:f26ebeccd2b58e68d70f07a0dc39fe49bf7b69024bac34396b954dfd87969c38
    holds:
      split: .
  - url: https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz
    checksum: sha256:e42855a52a4950a3b59612834602aa253914755c95b0cff9ead6d07395f8e205
    holds:
      images: dtd/images
class_names: [
  banded, blotchy, braided, bubbly, bumpy, chequered, cobwebbed, cracked, crosshatched, crystalline, dotted, fibrous,
  flecked, freckled, frilly, gauzy, grid, grooved, honeycombed, interlaced, knitted, lacelike, lined, marbled, matted,
  meshed, paisley, perforated, pitted, pleated, polka-dotted, porous, potholed, scaly, smeared, spiralled, sprinkled,
  stained, stratified, striped, studded, swirly, veined, waffled, woven, wrinkled, zigzagged,
]
