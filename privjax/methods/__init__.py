"""Methods are recipes for one game. Call one and pass the result to `privjax.fit`."""

from privjax.methods.adv_all import adv_all
from privjax.methods.bottleneck import bottleneck
from privjax.methods.dp_bert import dp_bert, original_bert
from privjax.methods.erase import erase
from privjax.methods.l2x import l2x, l2x_mt
from privjax.methods.leace import leace
from privjax.methods.lr import lr, lr_tfidf
from privjax.methods.method import Method
from privjax.methods.mt import mt
from privjax.methods.ppsl import ppsl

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
