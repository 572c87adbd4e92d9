# Grid for NeuroBridge: every brain encoder with every backbone.
grid:
  backbone:
    RN50: {data.backbone.model: RN50, data.backbone.pretrained: openai}
    RN101: {data.backbone.model: RN101, data.backbone.pretrained: openai}
    ViT-B-16: {data.backbone.model: ViT-B-16, data.backbone.pretrained: laion2b_s34b_b88k}
    ViT-B-32: {data.backbone.model: ViT-B-32, data.backbone.pretrained: laion2b_s34b_b79k}
    ViT-L-14: {data.backbone.model: ViT-L-14, data.backbone.pretrained: laion2b_s32b_b82k}
    ViT-H-14: {data.backbone.model: ViT-H-14, data.backbone.pretrained: laion2b_s32b_b79k}
    ViT-g-14: {data.backbone.model: ViT-g-14, data.backbone.pretrained: laion2b_s34b_b88k}
    ViT-bigG-14: {data.backbone.model: ViT-bigG-14, data.backbone.pretrained: laion2b_s39b_b160k}
  encoder:
    EEGNet: {model.encoder: EEGNet}
    TSConv: {model.encoder: TSConv, model.encoder.pointwise: true}
    ATM: {model.encoder: ATM}
    EEGProject: {model.encoder: EEGProject}
