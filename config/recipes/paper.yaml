# ACT as published (arXiv 2304.13705, Table III). It needs a GPU.
image_size: [480, 640]
chunk_size: 100
architecture:
  backbone_blocks: [2, 2, 2, 2]  # all of ResNet-18
  width: 512
  heads: 8
  feedforward: 3200
  encoder_layers: 4
  decoder_layers: 7
  cvae_layers: 4
  latent_size: 32
  dropout: 0.1
kl_weight: 10
steps: 100000
batch_size: 8
learning_rate: 1e-5
backbone_learning_rate: 1e-5
weight_decay: 1e-4
