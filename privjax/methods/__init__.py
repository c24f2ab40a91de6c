"""Methods are recipes for one game. Call one and pass the result to `privjax.fit`."""

from privjax.methods.biswas import l2x, l2x_mt, lr, mt
from privjax.methods.bottleneck import bottleneck
from privjax.methods.erase import erase
from privjax.methods.leace import leace
from privjax.methods.method import Method

__all__ = ["Method", "bottleneck", "erase", "l2x", "l2x_mt", "leace", "lr", "mt"]
