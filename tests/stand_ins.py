"""A small stand-in for each backbone. A study's worker gets them by importing this."""

from multiprocessing import parent_process

from fakes import TinyBackbone

from brainalign.augmentations import SegmentColour
from brainalign.vision import MERU, HyCoCLIP, OpenCLIP, Timm
from brainalign.vision.backbone import Layer


def put_in(set_attribute):
    def fingerprint(self):
        # Names of real weights are still looked up.
        if isinstance(self, Timm):
            return self._release().hf_hub_id
        return str(self._release["hf_hub"] if isinstance(self, OpenCLIP) else self.name)

    def layers(self, network, images, numbers, with_output):
        changed = [images ** (1 + n / 10) for n in numbers]
        return [Layer(each, network(each)) for each in changed], network(images)

    for backbone in OpenCLIP, MERU, HyCoCLIP, Timm:
        set_attribute(backbone, "layers", layers)
        set_attribute(backbone, "load", lambda self: TinyBackbone().load())
        set_attribute(backbone, "load_text", TinyBackbone.load_text)
        set_attribute(backbone, "fingerprint", fingerprint)
    set_attribute(SegmentColour, "apply", lambda self, images: images // 64 * 64)
    set_attribute(SegmentColour, "fingerprint", lambda self: "stand-in")


if parent_process():
    put_in(setattr)
