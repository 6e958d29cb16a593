import paddle

erf, erfinv, logit, sinc = paddle.erf, paddle.erfinv, paddle.logit, paddle.sinc
lgamma, digamma = paddle.lgamma, paddle.digamma
i0, i0e, i1, i1e = paddle.i0, paddle.i0e, paddle.i1, paddle.i1e
