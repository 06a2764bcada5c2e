# A flow-matching policy of the `fast` recipe's size, with Real-Time Chunking's published settings.
image_size: [120, 160]
chunk_size: 50
flow:
  steps: 5
  max_guidance: 5
  smoothing: 20
  caution: 0.4
architecture:
  backbone_blocks: [0, 1]
  keypoints: 32
  tag_tokens: true
  width: 96
  heads: 4
  feedforward: 192
  encoder_layers: 1
  decoder_layers: 3
  cvae_layers: 0
  actions_per_query: 10
  pre_norm: true
  dropout: 0
steps: 7000
batch_size: 48
learning_rate: 4e-3
backbone_learning_rate: 0  # frozen, so each frame passes through it once
muon: true
schedule: one_cycle
max_gradient_norm: 1
hold_last_action: true
qpos_noise: 0.01
max_frame_lag: 3
camera_dropout: 0.5
