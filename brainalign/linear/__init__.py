"""Methods that are fitted in closed form."""

from brainalign.linear.decoding import LinearDecoder
from brainalign.linear.encoding import EncodingModel

__all__ = ["EncodingModel", "LinearDecoder"]
