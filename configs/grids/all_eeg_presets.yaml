# Grid: the main contrastive methods on THINGS-EEG2, within subject and then with one subject left out.
grid:
  config:
    - nice.yaml
    - atm.yaml
    - ubp.yaml
    - neurobridge.yaml
    - hyfi.yaml
    - multiblur.yaml
    - two_teacher.yaml
    - hyfi_multiblur.yaml
    - ubp_loso.yaml
    - neurobridge_loso.yaml
    - hyfi_loso.yaml
    - multiblur_loso.yaml
    - two_teacher_loso.yaml
    - subject_mixing_loso.yaml
