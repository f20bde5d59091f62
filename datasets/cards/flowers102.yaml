description: Oxford 102 Flowers, CoOp's test split
layout: split-file
images: [oxford_flowers/jpg, Flower102/jpg, flowers-102/jpg]
split: oxford_flowers/split_zhou_OxfordFlowers.json
example: image_00172.jpg
classes: 102
size: 2463
listing: 02825cda39c0a7661834249ef29e9ed8617bc475ab21fc8482d913260e7d9a70
template: a photo of a {}, a type of flower.
as_displayed: false
source: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/
licence: None is stated in the sources of this card; see the dataset's own page.
citation: Nilsback and Zisserman. Automated flower classification over a large number of classes. ICVGIP, 2008.
downloads:
  - url: https://raw.githubusercontent.com/YBZh/DMN/c6c218c70ebbc701b31cc3d7f7b9597117daad8e/data/data_splits/split_zhou_OxfordFlowers.json
    checksum: sha256:2f50c42fc1a17ca13c271cb4269b1347bdb43d2be672e34f74a4e4cbfbcca794
    holds:
      split: .
  - url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz
    checksum: sha256:2d01ecc807db462958cfe3d92f57a8c252b4abd240eb955770201e45f783b246
    holds:
      images: jpg
class_names: [
  pink primrose, hard-leaved pocket orchid, canterbury bells, sweet pea, english marigold, tiger lily, moon orchid,
  bird of paradise, monkshood, globe thistle, snapdragon, colt's foot, king protea, spear thistle, yellow iris,
  globe-flower, purple coneflower, peruvian lily, balloon flower, giant white arum lily, fire lily, pincushion flower,
  fritillary, red ginger, grape hyacinth, corn poppy, prince of wales feathers, stemless gentian, artichoke,
  sweet william, carnation, garden phlox, love in the mist, mexican aster, alpine sea holly, ruby-lipped cattleya,
  cape flower, great masterwort, siam tulip, lenten rose, barbeton daisy, daffodil, sword lily, poinsettia,
  bolero deep blue, wallflower, marigold, buttercup, oxeye daisy, common dandelion, petunia, wild pansy, primula,
  sunflower, pelargonium, bishop of llandaff, gaura, geranium, orange dahlia, pink-yellow dahlia, cautleya spicata,
  japanese anemone, black-eyed susan, silverbush, californian poppy, osteospermum, spring crocus, bearded iris,
  windflower, tree poppy, gazania, azalea, water lily, rose, thorn apple, morning glory, passion flower, lotus,
  toad lily, anthurium, frangipani, clematis, hibiscus, columbine, desert-rose, tree mallow, magnolia, cyclamen,
  watercress, canna lily, hippeastrum, bee balm, ball moss, foxglove, bougainvillea, camellia, mallow, mexican petunia,
  bromelia, blanket flower, trumpet creeper, blackberry lily,
]
