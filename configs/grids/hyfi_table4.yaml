# Grid for HyFI: its Table 4, each backbone without and with HyFI.
grid:
  variant:
    RN50 base:
      config: euclidean.yaml
      data.backbone: &rn50 {class_path: OpenCLIP, init_args: {model: RN50, pretrained: openai}}
    RN50 HyFI:
      data.backbone: *rn50
    RN101 base:
      config: euclidean.yaml
      data.backbone: &rn101 {class_path: OpenCLIP, init_args: {model: RN101, pretrained: openai}}
    RN101 HyFI:
      data.backbone: *rn101
    ViT-B-16 base:
      config: euclidean.yaml
      data.backbone: &vit_b_16 {class_path: OpenCLIP, init_args: {model: ViT-B-16, pretrained: openai}}
    ViT-B-16 HyFI:
      data.backbone: *vit_b_16
      model.learn_image_scale: true
    ViT-B-32 base:
      config: euclidean.yaml
      data.backbone: &vit_b_32 {class_path: OpenCLIP, init_args: {model: ViT-B-32, pretrained: openai}}
    ViT-B-32 HyFI:
      data.backbone: *vit_b_32
      model.learn_image_scale: true
    ViT-L-14 base:
      config: euclidean.yaml
      data.backbone: &vit_l_14 {class_path: OpenCLIP, init_args: {model: ViT-L-14, pretrained: openai}}
    ViT-L-14 HyFI:
      data.backbone: *vit_l_14
      model.learn_image_scale: true
    ViT-H-14 base:
      config: euclidean.yaml
      data.backbone: &vit_h_14 {class_path: OpenCLIP, init_args: {model: ViT-H-14, pretrained: laion2b_s32b_b79k}}
    ViT-H-14 HyFI:
      data.backbone: *vit_h_14
      model.learn_image_scale: true
    MERU small base:
      config: hyperbolic.yaml
      data.backbone: &meru_small {class_path: MERU, init_args: {size: small}}
    MERU small HyFI:
      data.backbone: *meru_small
    MERU base base:
      config: hyperbolic.yaml
      data.backbone: &meru_base {class_path: MERU, init_args: {size: base}}
    MERU base HyFI:
      data.backbone: *meru_base
    MERU large base:
      config: hyperbolic.yaml
      data.backbone: &meru_large {class_path: MERU, init_args: {size: large}}
    MERU large HyFI:
      data.backbone: *meru_large
    HyCoCLIP small base:
      config: hyperbolic.yaml
      data.backbone: &hycoclip_small {class_path: HyCoCLIP, init_args: {size: small}}
    HyCoCLIP small HyFI:
      data.backbone: *hycoclip_small
    HyCoCLIP base base:
      config: hyperbolic.yaml
      data.backbone: &hycoclip_base {class_path: HyCoCLIP, init_args: {size: base}}
    HyCoCLIP base HyFI:
      data.backbone: *hycoclip_base
