description: Caltech101 objects, CoOp's test split
layout: split-file
images:
  - caltech-101/101_ObjectCategories
  - Caltech101/101_ObjectCategories
  - caltech101/101_ObjectCategories
  - Caltech101
  - caltech-101
split: caltech-101/split_zhou_Caltech101.json
example: Faces/image_0426.jpg
classes: 100
size: 2465
listing: 07b3d745fe1104da9154a16b7293e050ea5458b3c2d87b6128633820cf817a46
template: a photo of a {}.
as_displayed: false
source: https://doi.org/10.22002/D1.20086
licence: None is stated in the sources of this card; see the dataset's own page.
citation: >-
  Fei-Fei, Fergus and Perona. Learning generative visual models from few training examples. CVPR Workshops, 2004.
downloads:
  - url: https://raw.githubusercontent.com/YBZh/DMN/c6c218c70ebbc701b31cc3d7f7b9597117daad8e/data/data_splits/split_zhou_Caltech101.json
    checksum: sha256:52ce83205ff8ff8a1a18119aad6376120ae35c36e783a984bc560cbf10e73fa5
    holds:
      split: .
  - url: https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip
    checksum: sha256:331234750fc7f77520e50d9565e8b6907b03565e30320da1401130db08c61f91
    holds:
      images: caltech-101/101_ObjectCategories.tar.gz/101_ObjectCategories
class_names: [
  face, leopard, motorbike, accordion, airplane, anchor, ant, barrel, bass, beaver, binocular, bonsai, brain,
  brontosaurus, buddha, butterfly, camera, cannon, car_side, ceiling_fan, cellphone, chair, chandelier, cougar_body,
  cougar_face, crab, crayfish, crocodile, crocodile_head, cup, dalmatian, dollar_bill, dolphin, dragonfly,
  electric_guitar, elephant, emu, euphonium, ewer, ferry, flamingo, flamingo_head, garfield, gerenuk, gramophone,
  grand_piano, hawksbill, headphone, hedgehog, helicopter, ibis, inline_skate, joshua_tree, kangaroo, ketch, lamp,
  laptop, llama, lobster, lotus, mandolin, mayfly, menorah, metronome, minaret, nautilus, octopus, okapi, pagoda,
  panda, pigeon, pizza, platypus, pyramid, revolver, rhino, rooster, saxophone, schooner, scissors, scorpion,
  sea_horse, snoopy, soccer_ball, stapler, starfish, stegosaurus, stop_sign, strawberry, sunflower, tick, trilobite,
  umbrella, watch, water_lilly, wheelchair, wild_cat, windsor_chair, wrench, yin_yang,
]
