"""Methods that are fitted in closed form."""

from brainalign.linear.closed_form import ClosedFormMethod
from brainalign.linear.decoding import LinearDecoder
from brainalign.linear.encoding import EncodingModel
from brainalign.linear.training_set import TrainingSet

__all__ = ["ClosedFormMethod", "EncodingModel", "LinearDecoder", "TrainingSet"]
