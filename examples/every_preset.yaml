# Every preset, for the simulation. DINOv2-small stands in for the large one.
grid:
  preset:
    atm: {config: atm.yaml}
    cognition_capturer: {config: cognition_capturer.yaml}
    encoding: {config: encoding.yaml}
    encoding_meg: {config: encoding_meg.yaml}
    hyfi: {config: hyfi.yaml}
    hyfi_loso: {config: hyfi_loso.yaml}
    hyfi_meg: {config: hyfi_meg.yaml}
    hyfi_meg_loso: {config: hyfi_meg_loso.yaml}
    hyfi_multiblur: {config: hyfi_multiblur.yaml}
    multiblur: {config: multiblur.yaml}
    multiblur_loso: {config: multiblur_loso.yaml}
    multiblur_meg: {config: multiblur_meg.yaml}
    multiblur_meg_loso: {config: multiblur_meg_loso.yaml}
    neural_mcrl: {config: neural_mcrl.yaml}
    neurobridge: {config: neurobridge.yaml}
    neurobridge_loso: {config: neurobridge_loso.yaml}
    neurobridge_meg: {config: neurobridge_meg.yaml}
    neurobridge_meg_loso: {config: neurobridge_meg_loso.yaml}
    nice: {config: nice.yaml}
    nice_ga: {config: nice_ga.yaml}
    ridge: {config: ridge.yaml}
    subject_mixing_loso: {config: subject_mixing_loso.yaml}
    two_teacher: &small
      config: two_teacher.yaml
      data.views.layers.layers: [0, 1, 2, 3, 4, 5, 6, 7]
      data.views.layers.backbone.model: vit_small_patch14_dinov2.lvd142m
      model.image_projector.width: 1024
    two_teacher_loso: {<<: *small, config: two_teacher_loso.yaml}
    two_teacher_meg: {<<: *small, config: two_teacher_meg.yaml}
    two_teacher_meg_loso: {<<: *small, config: two_teacher_meg_loso.yaml}
    ubp: {config: ubp.yaml}
    ubp_loso: {config: ubp_loso.yaml}
    ubp_meg: {config: ubp_meg.yaml}
    ubp_meg_loso: {config: ubp_meg_loso.yaml}
    ve_sdn: {config: ve_sdn.yaml}
