# Atari Pong from pixels. Trains in minutes.
defaults:
  - atari
  - /eval@_global_.eval: drawn
  - _self_
  - override /network@_global_.network: sparse_mlp

game: pong
return_ends_at: point
