# Every method that needs no training and no generator, on 96 EuroSAT images
methods: [zeroshot, b2tpt-plus, tda, onzeta, ecalp, stata, adapt, tent, b2tpt-fast, b2tpt]
datasets: [eurosat]
limit: 96
cache: false # So that peak memory includes the encoder
also:
  # Each group encodes its 64 views an image once.
  - {methods: [tpt, ctpt], cache: true}
  - {methods: [zero, mta, tps], cache: true}
  # A control for the label-picked diagnostic: candidates that no search has improved
  - {methods: ["b2tpt-fast:optimizer=random-search"]}
out: leaderboard/results/eurosat-96
