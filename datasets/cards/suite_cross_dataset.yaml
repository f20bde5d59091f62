description: CoOp's ten other datasets
datasets: [flowers102, dtd, pets, cars, ucf101, caltech101, food101, sun397, aircraft, eurosat]
