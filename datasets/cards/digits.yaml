description: Handwritten digits of 8 × 8 pixels; needs no download
layout: sklearn-digits
classes: 10
size: 1797
template: 'a photo of the number: "{}".'
default_template: dataset
source: Installed with scikit-learn.
licence: None is stated in the sources of this card; see the dataset's own page.
citation: Alpaydin and Kaynak, 1998
