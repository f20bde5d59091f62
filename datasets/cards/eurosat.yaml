description: EuroSAT land use in RGB, CoOp's test split
layout: split-file
images: [eurosat/2750, eurosat/EuroSAT_RGB, eurosat/EuroSAT, eurosat, eurosat-dataset/EuroSAT, EuroSAT, EuroSAT_RGB]
split: eurosat/split_zhou_EuroSAT.json
example: AnnualCrop/AnnualCrop_1048.jpg
classes: 10
size: 8100
listing: dfe1241d76a0de23204a6d7a94e935570e9e14ab2e66d1ff67fbc55643402957
template: a centered satellite photo of {}.
as_displayed: false
source: https://github.com/phelber/EuroSAT
licence: MIT, with the Copernicus Sentinel data terms.
citation: >-
  Helber, Bischke, Dengel and Borth. EuroSAT: a novel dataset and deep learning benchmark for land use and land cover
  classification. IEEE JSTARS, 2019.
downloads:
  - url: https://raw.githubusercontent.com/YBZh/DMN/c6c218c70ebbc701b31cc3d7f7b9597117daad8e/data/data_splits/split_zhou_EuroSAT.json
    checksum: sha256:541503a77d0b26b735d85ec7a3e672804fe0aa466c2e5f07da772cc6c0af8ad2
    holds:
      split: .
  - url: https://huggingface.co/datasets/torchgeo/eurosat/resolve/c877bcd43f099cd0196738f714544e355477f3fd/EuroSAT.zip
    checksum: md5:c8fa014336c82ac7804f0398fcb19387
    holds:
      images: '2750'
class_names: [
  Annual Crop Land, Forest, Herbaceous Vegetation Land, Highway or Road, Industrial Buildings, Pasture Land,
  Permanent Crop Land, Residential Buildings, River, Sea or Lake,
]
