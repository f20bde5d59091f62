description: Food-101 dishes, CoOp's test split
layout: split-file
images: [food-101/images, Food101/images, food41/images]
split: food-101/split_zhou_Food101.json
example: apple_pie/1214326.jpg
classes: 101
size: 30300
listing: 4ae150faf4a056ad29d09759c748ec4fd0c75eb5b4173a0cd9e6a02f86218817
template: a photo of {}, a type of food.
as_displayed: false
source: https://data.vision.ee.ethz.ch/cvl/datasets_extra/food-101/
licence: The original archive has its terms, in license_agreement.txt.
citation: >-
  Bossard, Guillaumin and Van Gool. Food-101: mining discriminative components with random forests. ECCV, 2014.
downloads:
  - url: https://raw.githubusercontent.com/YBZh/DMN/c6c218c70ebbc701b31cc3d7f7b9597117daad8e/data/data_splits/split_zhou_Food101.json
    checksum: sha256:7c3d456c4f348255e1a363e0ea5118318936488f3ec20d83758e0ee67cb9037c
    holds:
      split: .
  - url: http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz
    checksum: sha256:d97d15e438b7f4498f96086a4f7e2fa42a32f2712e87d3295441b2b6314053a4
    holds:
      images: food-101/images
class_names: [
  apple_pie, baby_back_ribs, baklava, beef_carpaccio, beef_tartare, beet_salad, beignets, bibimbap, bread_pudding,
  breakfast_burrito, bruschetta, caesar_salad, cannoli, caprese_salad, carrot_cake, ceviche, cheese_plate, cheesecake,
  chicken_curry, chicken_quesadilla, chicken_wings, chocolate_cake, chocolate_mousse, churros, clam_chowder,
  club_sandwich, crab_cakes, creme_brulee, croque_madame, cup_cakes, deviled_eggs, donuts, dumplings, edamame,
  eggs_benedict, escargots, falafel, filet_mignon, fish_and_chips, foie_gras, french_fries, french_onion_soup,
  french_toast, fried_calamari, fried_rice, frozen_yogurt, garlic_bread, gnocchi, greek_salad, grilled_cheese_sandwich,
  grilled_salmon, guacamole, gyoza, hamburger, hot_and_sour_soup, hot_dog, huevos_rancheros, hummus, ice_cream,
  lasagna, lobster_bisque, lobster_roll_sandwich, macaroni_and_cheese, macarons, miso_soup, mussels, nachos, omelette,
  onion_rings, oysters, pad_thai, paella, pancakes, panna_cotta, peking_duck, pho, pizza, pork_chop, poutine,
  prime_rib, pulled_pork_sandwich, ramen, ravioli, red_velvet_cake, risotto, samosa, sashimi, scallops, seaweed_salad,
  shrimp_and_grits, spaghetti_bolognese, spaghetti_carbonara, spring_rolls, steak, strawberry_shortcake, sushi, tacos,
  takoyaki, tiramisu, tuna_tartare, waffles,
]
