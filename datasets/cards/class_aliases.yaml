# Other names of benchmark classes, for matching the keys of a description file. They never reach the text encoder.

# Each entry lists synonyms for one class. They are used only if the file has no key for the dataset's class name.
synonyms:
  # Caltech101: CoOp's names, then OpenAI's. "centered face" is Faces_easy, which CoOp's split omits.
  - [face, faces, off-center face]
  - [cougar body, body of a cougar cat]
  - [cougar face, face of a cougar cat]
  - [yin yang, yin and yang symbol]
  # EuroSAT: CoOp's names, the directories' and OpenAI's.
  - [annual crop land, annual crop]
  - [herbaceous vegetation land, herbaceous vegetation, brushland or shrubland]
  - [industrial buildings, industrial, industrial buildings or commercial buildings]
  - [pasture land, pasture]
  - [permanent crop land, permanent crop]
  - [residential buildings, residential, residential buildings or homes or apartments]
  # Flowers102: CoOp's name, then OpenAI's.
  - [ball moss, air plant]
  # ImageNet: OpenAI's names, then WordNet's.
  - [newt, eft]
  - [tights, maillot]

# ImageNet has two classes named "missile" and two named "sunglasses". These keys take precedence over the shared name.
by_class_id:
  n04008634: projectile
  n04355933: sunglass
