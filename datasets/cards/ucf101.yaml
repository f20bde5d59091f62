description: UCF101 actions, each video's middle frame, CoOp's test split
layout: split-file
images: [ucf101/UCF-101-midframes, UCF101/UCF-101-midframes, UCF101]
split: ucf101/split_zhou_UCF101.json
example: Apply_Eye_Makeup/v_ApplyEyeMakeup_g01_c01.jpg
classes: 101
size: 3783
listing: c77b638498096fd5756de63ef853e8f01d8c8a2599294a9bbf41bb1a8f749a79
template: a photo of a person doing {}.
as_displayed: false
source: The frames that DATASETS.md of https://github.com/KaiyangZhou/CoOp links
licence: None is stated in the sources of this card; see the dataset's own page.
citation: >-
  Soomro, Zamir and Shah. UCF101: a dataset of 101 human actions classes from videos in the wild. arXiv:1212.0402, 2012.
downloads:
  - url: https://raw.githubusercontent.com/YBZh/DMN/c6c218c70ebbc701b31cc3d7f7b9597117daad8e/data/data_splits/split_zhou_UCF101.json
    checksum: sha256:d78cb834f7c5792ceaff2c5ee2d7c76a9e4086e48a3a6b01232989d29cbefdd8
    holds:
      split: .
manual:
  - >-
    In a browser, download UCF-101-midframes.zip from
    https://drive.google.com/file/d/10Jqome3vtUA2keJkNanAiFpgbyC9Hc2O/view
  - >-
    Unpack it: unzip UCF-101-midframes.zip -d "{root}/ucf101"
class_names: [
  Apply_Eye_Makeup, Apply_Lipstick, Archery, Baby_Crawling, Balance_Beam, Band_Marching, Baseball_Pitch, Basketball,
  Basketball_Dunk, Bench_Press, Biking, Billiards, Blow_Dry_Hair, Blowing_Candles, Body_Weight_Squats, Bowling,
  Boxing_Punching_Bag, Boxing_Speed_Bag, Breast_Stroke, Brushing_Teeth, Clean_And_Jerk, Cliff_Diving, Cricket_Bowling,
  Cricket_Shot, Cutting_In_Kitchen, Diving, Drumming, Fencing, Field_Hockey_Penalty, Floor_Gymnastics, Frisbee_Catch,
  Front_Crawl, Golf_Swing, Haircut, Hammering, Hammer_Throw, Handstand_Pushups, Handstand_Walking, Head_Massage,
  High_Jump, Horse_Race, Horse_Riding, Hula_Hoop, Ice_Dancing, Javelin_Throw, Juggling_Balls, Jumping_Jack, Jump_Rope,
  Kayaking, Knitting, Long_Jump, Lunges, Military_Parade, Mixing, Mopping_Floor, Nunchucks, Parallel_Bars,
  Pizza_Tossing, Playing_Cello, Playing_Daf, Playing_Dhol, Playing_Flute, Playing_Guitar, Playing_Piano, Playing_Sitar,
  Playing_Tabla, Playing_Violin, Pole_Vault, Pommel_Horse, Pull_Ups, Punch, Push_Ups, Rafting, Rock_Climbing_Indoor,
  Rope_Climbing, Rowing, Salsa_Spin, Shaving_Beard, Shotput, Skate_Boarding, Skiing, Skijet, Sky_Diving,
  Soccer_Juggling, Soccer_Penalty, Still_Rings, Sumo_Wrestling, Surfing, Swing, Table_Tennis_Shot, Tai_Chi,
  Tennis_Swing, Throw_Discus, Trampoline_Jumping, Typing, Uneven_Bars, Volleyball_Spiking, Walking_With_Dog,
  Wall_Pushups, Writing_On_Board, Yo_Yo,
]
