# Subject mixing on THINGS-EEG2 with one subject left out, after the unpublished Neurobridge_ssl.
# Its own are TSConv, the width, the rate and the mixing. The rest is our choice, from NeuroBridge.
extends: neurobridge_loso.yaml
model:
  init_args:
    brain_projector: &projector
      init_args:
        width: 64
    image_projector: *projector
    loss:
      class_path: MultiPositiveNCE
      prior_init_args: keep
    learning_rate: 3.0e-4
data:
  init_args:
    group_by_image: true
    augmentations: [SubjectMixing]
