"""Methods are recipes for one game. Call one and pass the result to `privjax.fit`."""

from privjax.methods.alnasser import adv_all, dp_bert, original_bert, ppsl
from privjax.methods.biswas import l2x, l2x_mt, lr, lr_tfidf, mt
from privjax.methods.bottleneck import bottleneck
from privjax.methods.erase import erase
from privjax.methods.leace import leace
from privjax.methods.method import Method

__all__ = [
    "Method",
    "adv_all",
    "bottleneck",
    "dp_bert",
    "erase",
    "l2x",
    "l2x_mt",
    "leace",
    "lr",
    "lr_tfidf",
    "mt",
    "original_bert",
    "ppsl",
]
