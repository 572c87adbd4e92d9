trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 3
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
model:
  class_path: InterpolatedAlignment
  init_args:
    geometry:
      class_path: Lorentz
      init_args:
        curvature: 1.0
        learn_curvature: true
        loss_curvature: 0.07
    semantic_projector:
      class_path: Linear
      init_args:
        width: null
        bias: true
    perceptual_projector:
      class_path: Linear
      init_args:
        width: null
        bias: true
    normalize_semantic: true
    gate_input: semantic
    gate_bias: true
    learn_brain_scale: true
    learn_image_scale: false
    lift_brain: true
    encoder:
      class_path: EEGProject
      init_args:
        dropout: 0.3
    loss:
      class_path: InfoNCE
      init_args:
        scale: 100.0
        learn_scale: false
        positive_in_denominator: true
    brain_projector:
      class_path: Identity
    mixer: null
    front: null
    terms: null
    learning_rate: 0.0003
    weight_decay: 0.0001
    betas:
    - 0.9
    - 0.999
    schedule: constant
    warmup_epochs: 0
    optimizer: null
    scheduler: null
    scheduler_interval: epoch
    calibration: null
data:
  class_path: Recordings
  init_args:
    task: null
    sessions: null
    modality: null
    ignore: null
    subject_pattern: null
    table: null
    columns: null
    rows: null
    trials_from: table
    codes: null
    trigger_mask: null
    shortest_trigger: null
    onset_unit: s
    onsets_from: auto
    order: as_shown
    sample_bits: null
    compensation: null
    exclude: auto
    filter: null
    notch: null
    reference: null
    reject: null
    rate: null
    resampling: exact
    whiten_by: session
    robust: true
    views:
      semantic:
        class_path: FoveaBlur
        init_args:
          kernel_size: 51
          decay: 3.0
          peak: 0.5
      perceptual:
        class_path: GaussianBlur
        init_args:
          kernel_size: 31
    backbone:
      class_path: OpenCLIP
      init_args:
        model: RN50
        pretrained: openai
        weights: null
    root: data/recordings
    images: null
    features: features.npz
    templates: null
    cache_dir: cache
    protocol: intra
    subjects:
    - 1
    test_subjects: null
    split: null
    fold: null
    test_fraction: 0.2
    test_sessions: null
    allow_seen_images: false
    val_fraction: 0.25
    train_fraction: 1.0
    without_concepts: null
    split_seed: 0
    channels: null
    window: null
    baseline: auto
    whitening: auto
    train_repetitions: null
    test_repetitions: null
    seconds_per_trial: null
    augmentations: null
    batch_size: 16
    drop_last: false
    placement: auto
    group_by_image: false
seed_everything: 0
plugins: []
init_from: null
early_stopping:
  monitor: train_loss
  min_delta: 0.001
  patience: 5
select_by: last_epoch
cuda_graphs: null
keep_optimizer: false
wandb: null
