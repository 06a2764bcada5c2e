# ACT, small enough to train on a CPU in minutes and to run on every tick on one core.
image_size: [120, 160]
chunk_size: 100
architecture:
  backbone_blocks: [0, 1]
  keypoints: 32
  tag_tokens: true
  width: 128
  heads: 4
  feedforward: 256
  encoder_layers: 1
  decoder_layers: 2
  cvae_layers: 1
  actions_per_query: 10
  pre_norm: true
  dropout: 0
kl_weight: 10
steps: 3500
batch_size: 32
learning_rate: 3e-3
backbone_learning_rate: 0  # frozen, so each frame passes through it once
muon: true
schedule: one_cycle
max_gradient_norm: 1
hold_last_action: true
qpos_noise: 0.01
max_frame_lag: 3
camera_dropout: 0.5
