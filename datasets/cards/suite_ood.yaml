description: ImageNet and its four natural distribution shifts
datasets: [imagenet, imagenet-a, imagenet-v2, imagenet-r, imagenet-sketch]
